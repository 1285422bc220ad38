; scale.cu, for libNVVM.
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"

@factor = addrspace(4) externally_initialized global i32 1
@total = addrspace(1) externally_initialized global i32 7
@only_for_the_host = addrspace(1) externally_initialized global i32 3
@llvm.used = appending global [3 x i8*] [
  i8* addrspacecast (i8 addrspace(4)* bitcast (i32 addrspace(4)* @factor to i8 addrspace(4)*) to i8*),
  i8* addrspacecast (i8 addrspace(1)* bitcast (i32 addrspace(1)* @total to i8 addrspace(1)*) to i8*),
  i8* addrspacecast (i8 addrspace(1)* bitcast (i32 addrspace(1)* @only_for_the_host to i8 addrspace(1)*) to i8*)
], section "llvm.metadata"

define void @scale() {
  %factor = load i32, i32 addrspace(4)* @factor
  %total = load i32, i32 addrspace(1)* @total
  %product = mul i32 %total, %factor
  store i32 %product, i32 addrspace(1)* @total
  ret void
}

!nvvm.annotations = !{!0}
!0 = !{void ()* @scale, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
