// The kernels for one instruction set. CMake compiles this once for each, naming it in KT_ISA.
#include "tasks.h"

#include "attention.h"
#include "dense.h"
#include "dropout.h"
#include "hyper_scan.h"
#include "lstm.h"
#include "memory_scan.h"
#include "sparse.h"

#define KT_QUOTE(name) #name
#define KT_NAME(name) KT_QUOTE(name)

namespace ktfast::KT_ISA {

extern const Tasks tasks{KT_NAME(KT_ISA), kLanes,         memory_forward,    memory_backward,
                         hyper_forward,   hyper_backward, attention_forward, attention_backward,
                         lstm_forward,    lstm_backward,  drop_row,          sparse_linear,
                         dense_product};

}  // namespace ktfast::KT_ISA
