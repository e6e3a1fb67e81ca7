// The page's camera, moved by mouse, touch and keys, and the loop that draws what it sees.

const STEEPEST = 1.55; // radians, short of straight down, where the horizon would flip
const WIDEST_TANGENT = 1.2; // of half the view across a long window
const MOST_PIXELS = 2.1e6; // A phone's chip is slow to fill more.
const KEYS = {
  ArrowLeft: (orbit) => orbit.turn(0.03, 0),
  ArrowRight: (orbit) => orbit.turn(-0.03, 0),
  ArrowUp: (orbit) => orbit.turn(0, 0.03),
  ArrowDown: (orbit) => orbit.turn(0, -0.03),
  "+": (orbit) => orbit.dolly(0.9),
  "=": (orbit) => orbit.dolly(0.9),
  "-": (orbit) => orbit.dolly(1 / 0.9),
  Home: (orbit) => orbit.reset(),
};

// A level camera that looks at a pivot. Movements are in shares of the window's shorter side.
class Orbit {
  constructor(first) {
    this.first = first;
    this.reset();
  }

  reset() {
    Object.assign(this, this.first);
  }

  get axes() {
    const [c, s] = [Math.cos(this.yaw), Math.sin(this.yaw)];
    const [level, rise] = [Math.cos(this.pitch), Math.sin(this.pitch)];
    return [[s, -c, 0], [c * rise, s * rise, -level], [c * level, s * level, rise]];
  }

  // The first view's angle goes across the window's shorter side, whichever that is.
  camera(width, height) {
    const axes = this.axes;
    const [shorter, longer] = [Math.min(width, height), Math.max(width, height)];
    const focal = Math.max(shorter / this.tangent, longer / WIDEST_TANGENT) / 2;
    return { eye: this.pivot.map((x, k) => x - this.distance * axes[2][k]), axes, focal };
  }

  turn(dx, dy) {
    this.yaw -= Math.PI * dx;
    this.pitch = Math.max(-STEEPEST, Math.min(this.pitch - Math.PI * dy, STEEPEST));
  }

  pan(dx, dy) {
    const [right, down] = this.axes;
    const side = 2 * this.tangent * this.distance;
    this.pivot = this.pivot.map((x, k) => x - side * (dx * right[k] + dy * down[k]));
  }

  dolly(factor) {
    this.distance = Math.max(0.05, Math.min(this.distance * factor, 10 * this.first.distance));
  }
}

function steer(orbit, canvas, redraw) {
  const pointers = new Map();
  const on = (target, kind, move) => {
    const listener = (event) => {
      if (move(event) === false) return;
      event.preventDefault();
      redraw();
    };
    target.addEventListener(kind, listener, { passive: false });
  };
  const spread = () => {
    const [a, b] = pointers.values();
    return Math.max(1, Math.hypot(a.x - b.x, a.y - b.y));
  };

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.oncontextmenu = () => false;
  on(canvas, "pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return false;
    const side = Math.min(canvas.clientWidth, canvas.clientHeight) * pointers.size;
    const [dx, dy] = [(event.x - last.x) / side, (event.y - last.y) / side];
    const before = pointers.size > 1 && spread();
    pointers.set(event.pointerId, event);
    if (before) orbit.dolly(before / spread());
    if (before || event.buttons > 1 || event.shiftKey) orbit.pan(dx, dy);
    else orbit.turn(dx, dy);
  });
  on(canvas, "wheel", (event) => {
    // Firefox may count in lines, and a pinch on a touchpad comes as small steps with Ctrl.
    const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 8 : 1);
    orbit.dolly(Math.exp(Math.max(-0.3, Math.min(pixels / 1000, 0.3))));
  });
  on(window, "keydown", (event) => {
    const isOurs = event.key in KEYS && !(event.ctrlKey || event.metaKey || event.altKey);
    return isOurs && KEYS[event.key](orbit);
  });
  on(document.querySelector("button"), "click", () => orbit.reset());
  on(window, "resize", () => {});
}

async function main() {
  const canvas = document.querySelector("canvas");
  const scene = JSON.parse(document.getElementById("scene").textContent);
  const spz = document.getElementById("spz").textContent;
  const renderer = await SplatRenderer.load(canvas, spz, scene.file_from_stage);
  const orbit = new Orbit(scene.first_view);

  let request = 0;
  const draw = () => {
    request = 0;
    const { clientWidth, clientHeight } = canvas;
    const scale = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (clientWidth * clientHeight)));
    const [width, height] = [clientWidth, clientHeight].map((x) => Math.round(x * scale) || 1);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    renderer.draw(orbit.camera(width, height), scene.background);
  };
  const redraw = () => (request ||= requestAnimationFrame(draw));
  steer(orbit, canvas, redraw);
  // A phone takes the graphics memory of a tab in the background.
  canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
  canvas.addEventListener("webglcontextrestored", () => {
    renderer.upload();
    redraw();
  });
  draw();
}

const notice = document.querySelector("[role=status]");
main().then(
  () => notice.remove(),
  (error) => (notice.textContent = error.message),
);
