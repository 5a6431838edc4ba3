// Cooperative groups and CUB. Each thread writes a row of results.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

namespace cg = cooperative_groups;

struct Pair { int sum, most; };
struct Larger { __device__ int operator()(int a, int b) const { return max(a, b); } };

__global__ void groups(const int* x, int (*rows)[10]) {
  __shared__ int mirrored[64];
  const cg::thread_block block = cg::this_thread_block();
  const cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  const auto tile = cg::tiled_partition<8>(warp);
  const int value = x[cg::this_grid().thread_rank()];
  int* row = rows[block.thread_rank()];
  mirrored[63 - block.thread_rank()] = value;
  cg::sync(block);
  row[0] = mirrored[block.thread_rank()];
  row[1] = 100 * warp.meta_group_rank() + 10 * tile.meta_group_rank() + tile.thread_rank();
  row[2] = cg::reduce(tile, value, cg::less<int>());
  const Pair all = cg::reduce(warp, Pair{value, value}, [](Pair a, Pair b) {
    return Pair{a.sum + b.sum, max(a.most, b.most)};
  });
  row[3] = all.sum - all.most;
  row[4] = cg::inclusive_scan(tile, value);
  row[5] = cg::exclusive_scan(warp, value);
  row[6] = tile.shfl_down(value, 3);
  row[7] = tile.shfl_xor(value, 5);
  row[8] = tile.ballot(value > 0);
  row[9] = cg::reduce(cg::binary_partition(warp, value > 0), value, cg::plus<int>());
}

struct Running {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

// For 80 threads, whose last warp is not full.
template <bool kReuses>
__global__ void blocks(const int* x, int (*rows)[10]) {
  using Reduce = cub::BlockReduce<int, 80>;
  using Scan = cub::BlockScan<int, 80>;
  __shared__ union { Reduce::TempStorage reduce; Scan::TempStorage scan; } storage;
  __shared__ cub::WarpReduce<int, 16>::TempStorage for_sums[5];
  __shared__ cub::WarpScan<int, 16>::TempStorage for_scans[5];
  const int t = threadIdx.x, value = x[t];
  int* row = rows[t];
  int two[] = {value, 1};

  row[0] = Reduce(storage.reduce).Sum(two);
  if (!kReuses) __syncthreads();
  row[1] = Reduce(storage.reduce).Reduce(value, Larger(), 37);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(value, row[2]);
  __syncthreads();
  Scan(storage.scan).ExclusiveScan(value, row[3], -5, Larger());
  __syncthreads();
  int total;
  Scan(storage.scan).ExclusiveSum(two, two, total);
  row[4] = two[1];
  row[5] = total;
  Running running{1000};
  for (int turn = 0; turn < 2; ++turn) {
    __syncthreads();
    Scan(storage.scan).ExclusiveSum(value, row[6], running);
  }
  row[7] = cub::WarpReduce<int, 16>(for_sums[t / 16]).Sum(value);
  cub::WarpScan<int, 16>(for_scans[t / 16]).InclusiveScan(value, row[8], Larger(), row[9]);
}

__global__ void across_the_grid(const int*, int (*)[10]) { cg::this_grid().sync(); }
