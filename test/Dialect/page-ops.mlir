// DEFINE: %{kernel} = %S/../Transforms/Inputs/pages.mlir
// RUN: readkv-opt %{kernel} | readkv-opt | FileCheck %s
// CHECK: readkv.token_dot %arg4, %{{.*}} -> (tensor<4x16xf32>, tensor<1x16xf32>)
// CHECK: %[[BEGINS:.*]], %{{.*}} = readkv.page_bounds
// CHECK: readkv.store_by_page %arg5[%[[BEGINS]]], %arg7[
// CHECK: readkv.refine %{{.*}}, %arg4, %{{.*}}, %arg5, %[[BEGINS]] :
// CHECK: readkv.map [page_sum]

// RUN: sed 's/page_sum] (%%refined)/page_sum] (%%dots)/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=REUSE
// REUSE: 'readkv.refine' op must be the last use of its dots
// RUN: sed 's/bits = 8/&, kind = lloyd/g' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=LLOYD
// LLOYD: 'readkv.refine' op expects keys of the uniform code
// RUN: sed 's/3x64xi8/1x64xi8/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=LEVELS
// LEVELS: expects a static table of 2 to 16 levels
// RUN: sed 's/1x32xi32/1x8xi32/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=PAGES
// PAGES: expects results of shape 1x32
// RUN: sed 's/report\[%%i\]/report[]/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=INDICES
// INDICES: but the last two, but got 0
// RUN: sed 's/1x16xf32/1x8xf32/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=SCALES
// SCALES: expects scales of shape 1x16
// RUN: sed 's/values = <bits = 8/&, compact = true/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=VALUES
// VALUES: only keys can be compact
// RUN: sed 's/keys = <bits = 8/keys = <bits = 6, compact = true/' %{kernel} | not readkv-opt 2>&1 | FileCheck %s --check-prefix=BITS
// BITS: a compact code must be uniform with 8 bits
