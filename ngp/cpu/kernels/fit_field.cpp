// A tile of rays goes forward, is scored, and goes back while its tape is still in the cache.
#include <algorithm>

#include "ngp/cpu/kernels/adam.h"
#include "ngp/cpu/kernels/trace.h"
#include "ngp/native/include/fit_field.h"

namespace ngp {
namespace {

constexpr int kMostTasks = 64;  // Each has gradients of the networks to clear and to sum.
constexpr int kFewestRays = 64;

// Blocks of factors, which tiles take from one stock. A tile's are consecutive.
struct Stock {
  int64_t capacity, block_floats;
  float* floats;
  Factors* blocks;
  int64_t* tasks;  // the task that each block is of
  std::atomic<int64_t> n_taken{0};
  std::atomic<bool> has_run_out{false};
};

// One thread's work on some of the rays.
struct Fitter {
  const FitField& args;
  const Tracer& tracer;
  Tape tape;
  Stock& stock;
  int64_t task;
  int thread;
  float *d_sample_mlp, *d_ray_mlp;
  float loss = 0;
  int64_t n_samples = 0;

  void fit(int64_t first_ray, int n_rays) {
    const Objective& objective = args.objective;
    Tile tile;
    tile.read(args.rays, first_ray, n_rays);
    RayState states[kMaxTile];
    std::atomic<int64_t> n_pages{0};
    {
      Recorder recorder(tape, n_pages, 0, tracer.sample_mlp, /*with_activations=*/true);
      tracer.gather(tile, first_ray, states, &recorder, thread);
    }
    const int64_t first_block = stock.n_taken.fetch_add(n_pages);
    if (n_pages > tape.n_pages || first_block + n_pages > stock.capacity) {
      stock.has_run_out = true;
      return;
    }

    // The lookups have a loop to themselves, where their misses overlap.
    RayPriors priors[kMaxTile];
    for (int ray = 0; ray < n_rays; ++ray)
      priors[ray] = RayPriors(objective.batch, objective.priors, first_ray + ray);
    RayGradient gradients[kMaxTile];
    tracer.back_through_shading(
        tile, states, gradients, d_ray_mlp, thread, [&](int ray, const Rendered& rendered) {
          return score_ray(objective, first_ray + ray, priors[ray], rendered, loss);
        });
    for (int64_t index = n_pages - 1; index >= 0; --index)
      hand_in(*Page::at(tape, index), gradients, first_block + index);
  }

  // Levels are summed one at a time, so each one's gradients are laid side by side.
  void hand_in(Page& page, RayGradient* gradients, int64_t block) {
    const Network& mlp = tracer.sample_mlp;
    const float* rows =
        tracer.back_through_page(page, page.activations(mlp), gradients, d_sample_mlp, thread);
    float *coordinates = stock.floats + block * stock.block_floats,
          *levels = coordinates + 3 * kBlock;
    const int n = page.count, n_levels = args.field.grid.n_active_levels,
              stride = mlp.input_stride();
    for (int i = 0; i < kBlock; ++i)
      for (int axis = 0; axis < 3; ++axis)
        coordinates[axis * kBlock + i] = i < n ? page.samples[i].point[axis] : 0.f;
    with_features(args.field.grid, [&](auto F) {
      for (int l = 0; l < n_levels; ++l)
        for (int i = 0; i < n; ++i)
          store(levels + (l * kBlock + i) * F, load<F>(rows + i * stride + l * F));
      stock.blocks[block] = {coordinates, levels, n, F, kBlock * F};
    });
    stock.tasks[block] = task;
    n_samples += n;
  }
};

// The stock's blocks in the order of their tasks, which does not depend on the threads.
void put_in_order(const Stock& stock, Factors* ordered) {
  int64_t starts[kMostTasks + 1] = {};
  const int64_t n = stock.n_taken;
  for (int64_t block = 0; block < n; ++block) ++starts[stock.tasks[block] + 1];
  for (int task = 1; task < kMostTasks; ++task) starts[task] += starts[task - 1];
  for (int64_t block = 0; block < n; ++block)
    ordered[starts[stock.tasks[block]]++] = stock.blocks[block];
}

}  // namespace

NGP_KERNEL(FitField) {
  const Grid& grid = args.field.grid;
  const int64_t n_rays = args.rays.n_rays;
  const int64_t task_size = max<int64_t>(kFewestRays, round_up(ceil_div(n_rays, kMostTasks), 16));
  const int64_t n_tasks = ceil_div(n_rays, task_size);
  Arena arena(host);
  Tracer tracer(args.field, Access::kScattered, host, arena);
  const auto d_sample_mlp = arena.take_each<float>(n_tasks, tracer.sample_mlp.gradient_floats());
  const auto d_ray_mlp = arena.take_each<float>(n_tasks, tracer.ray_mlp.gradient_floats());

  // How many samples count is known only afterwards. A quarter of the scratch memory goes to the
  // tapes and another to the stock, and if either runs out, the call is made again with more.
  const int64_t quarter = host.scratch_bytes / 4 / sizeof(float);
  const int64_t page_floats = Page::floats(tracer.sample_mlp, true);
  const int64_t n_pages = quarter / host.n_threads / page_floats;
  const auto pages = arena.take_each<float>(host.n_threads, n_pages * page_floats);
  const int64_t block_floats = (3 + grid.n_levels * grid.n_features) * kBlock;
  const int64_t capacity = quarter / block_floats;
  Stock stock{capacity, block_floats, arena.take<float>(capacity * block_floats),
              arena.take<Factors>(capacity), arena.take<int64_t>(capacity)};
  Factors* ordered = arena.take<Factors>(capacity);
  const int64_t more = max(2 * host.scratch_bytes, arena.bytes());
  if (!arena.fits()) return more;
  tracer.pack();

  float losses[kMostTasks];
  std::atomic<int64_t> n_samples{0};
  parallel_ranges(host, n_rays, task_size, [&](int64_t begin, int64_t end, int thread) {
    const int64_t task = begin / task_size;
    std::fill_n(d_sample_mlp[task], d_sample_mlp.stride, 0.f);
    std::fill_n(d_ray_mlp[task], d_ray_mlp.stride, 0.f);
    int64_t ends[2];
    const Tape tape = {0, 1, n_pages, page_floats, nullptr, ends, pages[thread]};
    Fitter fitter = {args, tracer, tape, stock, task, thread, d_sample_mlp[task], d_ray_mlp[task]};
    const int tile_size = round_up(ceil_div(task_size, ceil_div(task_size, kMaxTile)), 16);
    for_blocks(begin, end, tile_size, [&](int64_t first, int n) { fitter.fit(first, n); });
    losses[task] = fitter.loss;
    n_samples += fitter.n_samples;
  });
  TableGradient gradient(grid, stock.n_taken, host, arena);
  if (stock.has_run_out || !arena.fits()) return more;

  float loss = 0;
  for (int64_t task = 0; task < n_tasks; ++task) loss += losses[task];
  *args.objective.loss = loss;
  *args.n_samples = n_samples;
  const int64_t n_sound = abs(loss) < infinity() ? n_tasks : 0;
  tracer.sample_mlp.sum_gradients(host, d_sample_mlp, n_sound, args.d_sample_weights);
  tracer.ray_mlp.sum_gradients(host, d_ray_mlp, n_sound, args.d_ray_weights);
  if (n_sound) {
    put_in_order(stock, ordered);
    gradient.sum(ordered, TableUpdate{args.rule, grid, args.moments});
  } else if (args.objective.d_backdrop) {
    std::fill_n(args.objective.d_backdrop, 3 * n_rays, 0.f);
  }
  return 0;
}

}  // namespace ngp
