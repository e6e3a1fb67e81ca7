// Draws Gaussian splats with WebGL2, by the rules of `ngp.splats.render`.
//
// The splats stay on the graphics chip in SPZ's own bytes. For each picture they are sorted by
// depth, and each becomes a parallelogram that is blended over those behind it.

const TEXELS_PER_SPLAT = 5; // position and colour; scales and rotation; three of harmonics
const SPLATS_PER_ROW = 800; // which fits the 4096 texels that every chip allows
const NEAR = 0.02; // in radii of the subject
const RADIX_BITS = 12; // Two passes sort by a depth's exponent and 16 bits of its mantissa.

const VERTEX_SHADER = `#version 300 es
precision highp float;
precision highp int;
uniform highp usampler2D splats;
uniform mat3 cameraFromFile;
uniform vec3 eye;
uniform vec2 size;
uniform float focal;
uniform int degree;
layout(location = 0) in vec2 corner;
layout(location = 1) in uint index;
out vec2 deviations;
flat out vec4 color;

uvec4 texel(int k) {
  int row = int(index) / ${SPLATS_PER_ROW}, column = int(index) % ${SPLATS_PER_ROW};
  return texelFetch(splats, ivec2(column * ${TEXELS_PER_SPLAT} + k, row), 0);
}

vec4 bytes(uint word) {
  return vec4(uvec4(word, word >> 8, word >> 16, word >> 24) & 255u);
}

mat3 rotation(uint word) {
  uvec3 fields = uvec3(word >> 20, word >> 10, word);
  vec3 others = vec3(fields & 511u) * (1.0 - vec3(fields & 512u) / 256.0) * (sqrt(0.5) / 511.0);
  vec4 q = vec4(others, sqrt(max(0.0, 1.0 - dot(others, others))));
  uint largest = word >> 30;
  q = largest == 0u ? q.wxyz : largest == 1u ? q.xwyz : largest == 2u ? q.xywz : q;
  mat3 turn = mat3(0, q.z, -q.y, -q.z, 0, q.x, q.y, -q.x, 0);
  return mat3(1) + 2.0 * (q.w * turn + turn * turn);
}

// Three words hold four coefficients of three bytes each.
vec3 weighted(uint a, uint b, uint c, vec4 weights) {
  vec4 p = bytes(a), q = bytes(b), r = bytes(c);
  return (mat4x3(p.xyz, vec3(p.w, q.xy), vec3(q.zw, r.x), r.yzw) / 128.0 - 1.0) * weights;
}

vec3 harmonics(vec3 direction) {
  if (degree == 0) return vec3(0);
  float x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
  uvec4 a = texel(2);
  vec3 sum = weighted(a.x, a.y, a.z, vec4(0.4886025 * vec3(-y, z, -x), 1.0925484 * x * y));
  if (degree == 1) return sum;
  uvec4 b = texel(3);
  sum += weighted(a.w, b.x, b.y, vec4(-1.0925484 * y * z, 0.3153916 * (3.0 * zz - 1.0),
                                      -1.0925484 * x * z, 0.5462742 * (xx - yy)));
  if (degree == 2) return sum;
  uvec4 c = texel(4);
  float ring = 0.4570458 * (1.0 - 5.0 * zz);
  sum += weighted(b.z, b.w, c.x, vec4(0.5900436 * y * (yy - 3.0 * xx), 2.8906114 * x * y * z,
                                      ring * y, 0.3731763 * z * (5.0 * zz - 3.0)));
  return sum + weighted(c.y, c.z, c.w, vec4(ring * x, 1.4453057 * z * (xx - yy),
                                            0.5900436 * x * (3.0 * yy - xx), 0));
}

void main() {
  uvec4 first = texel(0), second = texel(1);
  vec3 offset = uintBitsToFloat(first.xyz) - eye, point = cameraFromFile * offset;
  vec2 place = point.xy / point.z, limit = 0.65 * size / focal, at = clamp(place, -limit, limit);

  // The x and the y, in pixels, of the splat's three half-axes.
  mat3 axes = cameraFromFile * rotation(second.y);
  vec3 scales = exp(bytes(second.x).xyz / 16.0 - 10.0) * (focal / point.z);
  vec3 xs = (vec3(1, 0, -at.x) * axes) * scales, ys = (vec3(0, 1, -at.y) * axes) * scales;
  float varianceY = dot(ys, ys) + 0.3, slope = dot(xs, ys) / varianceY;
  vec3 unsheared = xs - slope * ys;
  float varianceX = dot(unsheared, unsheared) + 0.3 * (1.0 + slope * slope);

  vec4 rgba = bytes(first.w) / 255.0;
  vec3 rgb = 0.5 + 0.2820948 / 0.15 * (rgba.rgb - 0.5) + harmonics(normalize(offset));
  color = vec4(max(rgb, 0.0), rgba.a);
  deviations = corner * sqrt(2.0 * log(max(255.0 * rgba.a, 1.0))); // out to an alpha of 1 / 255
  float y = deviations.y * sqrt(varianceY), x = deviations.x * sqrt(varianceX) + slope * y;
  gl_Position = vec4((focal * place + vec2(x, y)) * vec2(2, -2) / size, 0, 1);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec2 deviations;
flat in vec4 color;
out vec4 premultiplied;

void main() {
  float alpha = min(color.a * exp(-0.5 * dot(deviations, deviations)), 0.99);
  if (alpha < 1.0 / 255.0) discard;
  premultiplied = vec4(color.rgb * alpha, alpha);
}`;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const times = (rows, vector) => rows.map((row) => dot(row, vector));

// Everything is given on the stage: z is up, and the subject has radius 1 around the origin.
class SplatRenderer {
  // `base64` holds an SPZ file of version 3. `fileFromStage` is the rotation to its axes, by rows.
  static async load(canvas, base64, fileFromStage) {
    const text = atob(base64);
    const spz = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) spz[i] = text.charCodeAt(i);
    const unpacked = new Blob([spz]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new SplatRenderer(canvas, await new Response(unpacked).arrayBuffer(), fileFromStage);
  }

  constructor(canvas, buffer, fileFromStage) {
    this.gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
    if (!this.gl) throw new Error("This browser cannot draw the scene: it has no WebGL2.");
    this.fileFromStage = fileFromStage;
    this.unpack(buffer);
    const words = () => new Uint32Array(this.count);
    [this.keys, this.order, this.spare] = [words(), words(), words()];
    this.select(() => true);
    this.upload();
  }

  unpack(buffer) {
    const file = new Uint8Array(buffer);
    const n = (this.count = new DataView(buffer).getUint32(8, true));
    this.degree = file[12];
    const unit = 2 ** -file[13];
    const stride = 16 * TEXELS_PER_SPLAT;
    const texels = new Uint8Array(Math.ceil(n / SPLATS_PER_ROW) * SPLATS_PER_ROW * stride).fill(128);
    const floats = new Float32Array(texels.buffer);
    this.texels = new Uint32Array(texels.buffer);
    this.positions = new Float32Array(3 * n);

    let at = 16;
    for (let i = 0; i < n; i++) {
      for (let k = 0; k < 3; k++, at += 3) {
        const fixed = ((file[at] << 8) | (file[at + 1] << 16) | (file[at + 2] << 24)) >> 8;
        this.positions[3 * i + k] = floats[(i * stride) / 4 + k] = fixed * unit;
      }
    }
    // Where each of the file's streams goes: alphas, colours, scales, rotations and harmonics.
    const nHarmonics = 3 * ((this.degree + 1) ** 2 - 1);
    for (const [offset, width] of [[15, 1], [12, 3], [16, 3], [20, 4], [32, nHarmonics]]) {
      for (let i = 0; i < n; i++) {
        for (let k = 0; k < width; k++) texels[i * stride + offset + k] = file[at++];
      }
    }
  }

  // Makes all that lives on the graphics chip. Call it again after that has lost its memory.
  upload() {
    const gl = this.gl;
    const height = Math.ceil(this.count / SPLATS_PER_ROW);
    if (height > gl.getParameter(gl.MAX_TEXTURE_SIZE)) {
      throw new Error("The scene has too many splats for this device.");
    }
    this.program = gl.createProgram();
    const sources = [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]];
    for (const [kind, source] of sources) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    if (!gl.getProgramParameter(this.program, gl.LINK_STATUS)) {
      console.error(gl.getAttachedShaders(this.program).map((one) => gl.getShaderInfoLog(one)));
      throw new Error("This device's graphics driver cannot draw the scene.");
    }
    gl.useProgram(this.program);

    gl.bindTexture(gl.TEXTURE_2D, (this.texture = gl.createTexture()));
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, SPLATS_PER_ROW * TEXELS_PER_SPLAT, height, 0,
                  gl.RGBA_INTEGER, gl.UNSIGNED_INT, this.texels);

    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ARRAY_BUFFER, new Float32Array([-1, -1, 1, -1, -1, 1, 1, 1]), gl.STATIC_DRAW);
    gl.vertexAttribPointer(0, 2, gl.FLOAT, false, 0, 0);
    gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
    gl.vertexAttribIPointer(1, 1, gl.UNSIGNED_INT, 0, 0);
    gl.vertexAttribDivisor(1, 1);
    for (const attribute of [0, 1]) gl.enableVertexAttribArray(attribute);
    gl.enable(gl.BLEND);
    gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);

    // In bytes, dozens of faint layers would each be rounded away, and bright ones clipped.
    const hasHalves = ["float", "half_float"].some((x) => gl.getExtension(`EXT_color_buffer_${x}`));
    this.format = hasHalves ? gl.RGBA16F : gl.RGBA8;
    this.framebuffer = gl.createFramebuffer();
    this.size = null;
    gl.bindRenderbuffer(gl.RENDERBUFFER, (this.layers = gl.createRenderbuffer()));
  }

  // Frees the large parts at once, for other splats on the same canvas.
  release() {
    this.gl.deleteTexture(this.texture);
    this.gl.deleteRenderbuffer(this.layers);
  }

  // Draw only the splats for whose centre `isShown(x, y, z)` holds.
  select(isShown) {
    const [[a, b, c], [d, e, f], [g, h, i]] = this.fileFromStage;
    const shown = new Uint32Array(this.count);
    let n = 0;
    for (let k = 0, p = this.positions; k < this.count; k++) {
      const x = p[3 * k], y = p[3 * k + 1], z = p[3 * k + 2];
      if (isShown(a * x + d * y + g * z, b * x + e * y + h * z, c * x + f * y + i * z)) shown[n++] = k;
    }
    this.shown = shown.subarray(0, n);
  }

  // The camera has an `eye`, its `axes` right, down and forward, and a `focal` length in pixels.
  draw({ eye, axes, focal }, background) {
    const gl = this.gl;
    const size = [gl.drawingBufferWidth, gl.drawingBufferHeight];
    eye = times(this.fileFromStage, eye);
    axes = axes.map((axis) => times(this.fileFromStage, axis));
    const uniform = (name) => gl.getUniformLocation(this.program, name);
    gl.uniformMatrix3fv(uniform("cameraFromFile"), true, axes.flat());
    gl.uniform3fv(uniform("eye"), eye);
    gl.uniform2fv(uniform("size"), size);
    gl.uniform1f(uniform("focal"), focal);
    gl.uniform1i(uniform("degree"), this.degree);
    const order = this.backToFront(eye, axes[2]);
    gl.bufferData(gl.ARRAY_BUFFER, order, gl.STREAM_DRAW);

    gl.bindFramebuffer(gl.FRAMEBUFFER, this.framebuffer);
    if (this.size !== String(size)) {
      this.size = String(size);
      gl.renderbufferStorage(gl.RENDERBUFFER, this.format, ...size);
      gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, this.layers);
    }
    gl.viewport(0, 0, ...size);
    gl.clearColor(...background, 1);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, order.length);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, null);
    gl.blitFramebuffer(0, 0, ...size, 0, 0, ...size, gl.COLOR_BUFFER_BIT, gl.NEAREST);
  }

  // The indices of the splats in front of `eye`. Positive floats sort as their bits do.
  backToFront(eye, forward) {
    const { positions, shown, keys } = this;
    const depths = new Float32Array(keys.buffer);
    const [x, y, z] = forward;
    const start = dot(eye, forward);
    let [from, to] = [this.order, this.spare];
    let n = 0;
    for (let k = 0; k < shown.length; k++) {
      const i = shown[k];
      depths[i] = x * positions[3 * i] + y * positions[3 * i + 1] + z * positions[3 * i + 2] - start;
      if (depths[i] > NEAR) from[n++] = i;
    }
    const mask = (1 << RADIX_BITS) - 1;
    for (const shift of [31 - 2 * RADIX_BITS, 31 - RADIX_BITS]) {
      const starts = new Uint32Array(mask + 2);
      for (let k = 0; k < n; k++) starts[((~keys[from[k]] >> shift) & mask) + 1]++;
      for (let digit = 1; digit <= mask; digit++) starts[digit] += starts[digit - 1];
      for (let k = 0; k < n; k++) to[starts[(~keys[from[k]] >> shift) & mask]++] = from[k];
      [from, to] = [to, from];
    }
    return from.subarray(0, n);
  }
}
