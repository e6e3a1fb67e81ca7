// What a tab of the viewer does besides viser's page. It follows the splats' renderer.js.

const REST_MS = 300;
const RETRY_MS = 1000;
const MOST_PIXELS = 2560 * 1440;

const viser = window.__viserMutable;

// Viser's camera in the stage's frame, with three.js's axes: right, up, back.
function stagePose() {
  const cameraToWorld = viser.camera.matrixWorld;
  const stageFromWorld = viser.nodeRefFromName[""].matrixWorld.clone().invert();
  const pivot = viser.cameraControl.getTarget(viser.camera.position.clone());
  const e = stageFromWorld.clone().multiply(cameraToWorld).elements;
  const column = (k, sign) => e.slice(4 * k, 4 * k + 3).map((x) => sign * x);
  return {
    eye: column(3, 1),
    axes: [column(0, 1), column(1, -1), column(2, -1)],
    pivot: pivot.applyMatrix4(stageFromWorld).toArray(),
    fov: (viser.camera.fov * Math.PI) / 180,
  };
}

// The address holds the view, so that a reload or a bookmark comes back to it.
function keepViewInAddress({ eye, pivot, fov }) {
  const address = new URL(location);
  const view = { Position: eye, LookAt: pivot, Fov: [fov] };
  for (const [key, numbers] of Object.entries(view)) {
    address.searchParams.set(`initialCamera${key}`, numbers.map((x) => +x.toFixed(5)));
  }
  history.replaceState(null, "", address);
}

// Splats go on a canvas of their own, under viser's, which is clear but for lines and handles.
class SplatLayer {
  constructor() {
    this.canvas = Object.assign(document.createElement("canvas"), { id: "splats", hidden: true });
    this.canvas.style.cssText = "position: absolute; inset: 0; width: 100%; height: 100%; z-index: -1";
    viser.canvas.after(this.canvas);
    this.canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    this.canvas.addEventListener("webglcontextrestored", () => {
      this.renderer.upload();
      this.show(this.settings);
    });
    this.loading = Promise.resolve();
  }

  load(base64, fileFromStage) {
    const load = async () => {
      const renderer = await SplatRenderer.load(this.canvas, base64, fileFromStage);
      this.renderer?.release();
      this.renderer = renderer;
      this.show(this.settings);
    };
    this.loading = this.loading.then(load).catch((error) => alert(error.message));
  }

  // `settings` has a `background`, and the boxes `crop` and `erased`. Without, nothing is shown.
  show(settings) {
    [this.settings, this.drawn] = [settings, null];
    this.canvas.hidden = !(settings && this.renderer);
    if (this.canvas.hidden) return;
    const [crop, erased] = [settings.crop.map(insideOf), settings.erased.map(insideOf)];
    this.renderer.select((x, y, z) => {
      for (const isInside of crop) if (!isInside(x, y, z)) return false;
      for (const isInside of erased) if (isInside(x, y, z)) return false;
      return true;
    });
    viser.requestRender();
  }

  draw({ eye, axes, fov }) {
    const full = [viser.canvas.width, viser.canvas.height];
    const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (full[0] * full[1])));
    const [width, height] = full.map((side) => Math.round(side * scale));
    const view = String([eye, axes, fov, width, height]);
    if (this.canvas.hidden || view === this.drawn) return;
    this.drawn = view;
    if (this.canvas.width !== width || this.canvas.height !== height) {
      Object.assign(this.canvas, { width, height });
    }
    const focal = height / 2 / Math.tan(fov / 2);
    this.renderer.draw({ eye, axes, focal }, this.settings.background);
  }
}

// A box is three rows of four numbers, which take it to the cube from -1 to 1.
function insideOf([a, b, c]) {
  const isBetween = (row, x, y, z) => Math.abs(row[0] * x + row[1] * y + row[2] * z + row[3]) <= 1;
  return (x, y, z) => isBetween(a, x, y, z) && isBetween(b, x, y, z) && isBetween(c, x, y, z);
}

const splats = (window.ngpSplats = new SplatLayer());
let [lastView, restTimer] = [null, 0];
viser.scene.onAfterRender = () => {
  if (!viser.nodeRefFromName[""]) return; // not mounted yet
  const pose = stagePose();
  splats.draw(pose);
  const view = String([pose.eye, pose.pivot, pose.fov]);
  if (lastView && view !== lastView) {
    clearTimeout(restTimer);
    restTimer = setTimeout(keepViewInAddress, REST_MS, pose);
  }
  lastView = view;
};

// Viser's camera takes the arrow keys from anything but a text field.
document.body.addEventListener("keydown", (event) => {
  if (event.target.getAttribute("role") === "slider") event.stopPropagation();
});
// A drag that starts on selected text would be the browser's own, and never end for the page.
document.addEventListener("dragstart", (event) => event.preventDefault());

// While it has the focus, viser would try each second to connect again. Chromium delays websockets
// that keep failing by more than that, so none would ever open. The page reloads instead, once the
// server is back. After a restart that has changed the token, the refusal says what to do.
document.hasFocus = () => false;
const sendWhileConnected = viser.sendMessage;
async function watchConnection() {
  const isLost = viser.sendMessage !== sendWhileConnected;
  const response = isLost && (await fetch(location, { cache: "no-store" }).catch(() => null));
  if (response?.ok || response?.status === 403) location.reload();
  else setTimeout(watchConnection, RETRY_MS);
}
watchConnection();
