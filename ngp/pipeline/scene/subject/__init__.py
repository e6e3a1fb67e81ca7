"""The thing that the photos circle, without what it stands on or in front of."""
