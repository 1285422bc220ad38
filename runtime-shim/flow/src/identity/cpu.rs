//! Which processor this is.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

/// [`cpu_features`], and the vector and matrix extensions that the kernel lists. A host compiler and
/// XLA use some that are newer than that list, and a virtual machine may hide them.
pub fn cpu_with_extensions() -> String {
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines());
    let flags =
        lines.into_iter().flatten().map_while(Result::ok).find(|it| it.starts_with("flags"));
    let flags = flags.unwrap_or_default();
    let listed =
        flags.split(' ').filter(|it| ["avx", "amx", "apx"].iter().any(|s| it.starts_with(s)));
    listed.fold(cpu_features(), |all, flag| format!("{all} +{flag}"))
}

/// The instruction sets of this machine, which a CPU device's name does not tell.
#[cfg(target_arch = "x86_64")]
pub fn cpu_features() -> String {
    macro_rules! present {
        ($($feature:tt)*) => { [$(is_x86_feature_detected!($feature).then_some($feature)),*] };
    }
    let features = present!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi1" "bmi2" "adx" "movbe" "tbm"
        "aes" "pclmulqdq" "sha" "gfni" "vaes" "vpclmulqdq" "f16c" "fma" "avx" "avx2" "avxvnni"
        "avxifma" "avxneconvert" "avxvnniint8" "avxvnniint16" "avx512f" "avx512cd" "avx512er"
        "avx512pf" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
        "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16" "avx512vp2intersect"
    );
    // The model decides the tuning and any feature that is newer than this list.
    #[allow(unused_unsafe, reason = "the oldest Rust that we support needs it")]
    // SAFETY: every x86-64 processor has this leaf.
    let model = unsafe { std::arch::x86_64::__cpuid(1) }.eax & !0xf;
    format!("{model:x} {}", features.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// The instruction sets of this machine, which a CPU device's name does not tell.
#[cfg(target_arch = "aarch64")]
pub fn cpu_features() -> String {
    // SAFETY: `getauxval` has no preconditions.
    let bits = unsafe { [libc::getauxval(libc::AT_HWCAP), libc::getauxval(libc::AT_HWCAP2)] };
    let model =
        std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    // Code may be made for one length of SVE's vectors, which this asks for.
    const PR_SVE_GET_VL: libc::c_int = 51;
    // SAFETY: that request takes no arguments.
    let vectors = unsafe { libc::prctl(PR_SVE_GET_VL) };
    format!("aarch64 {} {bits:x?} {vectors}", model.unwrap_or_default().trim())
}
