// What the CUDA runtime's headers need of the compiler package, which the tests don't install.
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __inline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define CUDARTAPI
#define CUDART_CB
