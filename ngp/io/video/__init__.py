"""Reading and writing video, through ffmpeg."""
