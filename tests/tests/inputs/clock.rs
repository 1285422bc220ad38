//! The time macros: never served where they are expanded, and no bypass where they are not.

use jitcache_tests::builder::{Builder, Compiler};

use crate::{assert_none, on};

on!(expanded: nvrtc, pinned_nvrtc, intel, #[ignore = "long suite"] pocl);
on!(only_mentioned: nvrtc, intel, #[ignore = "long suite"] pocl);

const PASTE: &str = "#define J(a, b) a##b\n";

/// The second process is a day and some hours ahead, by its time zone, which libc alone reads.
fn expanded(compiler: &Compiler) {
    let rig = compiler.rig();
    rig.write("work/time.h", format!("{PASTE}#define HOUR J(__TI, ME__)[1]\n"));
    rig.write("work/halves.h", "#define FIRST __TI\n#define SECOND ME__\n");
    let letters = "#define L(a, b, c, d, e) a##b##c##d##e##a\n#define HOUR L(__, T, I, M, E)[1]\n";
    rig.write("work/letters.h", letters);
    let of_halves = format!("#include \"halves.h\"\n{PASTE}#define K(a, b) J(a, b)");
    let builds = [
        (PASTE, "J(__TI, ME__)[1]", ""),
        (PASTE, "J(__DA, TE__)[5]", ""),
        ("#define J(a, b, c) a##b##c", "J(_, _TIME_, _)[1]", ""),
        ("#define J(a, b) a%:%:b", "J(__T, IME__)[1]", ""),
        ("", "__TI\\\nME__[1]", ""),
        ("#include \"time.h\"", "HOUR", "-I."),
        ("#include \"letters.h\"", "HOUR", "-I."),
        (&of_halves, "K(FIRST, SECOND)[1]", "-I."),
        ("", "J(__TI, ME__)[1]", "-DJ(a,b)=a##b"),
    ];
    let mut faults = Vec::new();
    for zone in ["WEST+12", "EAST-13"] {
        let mut uncached = Builder::start(rig.command(compiler.program()).env("TZ", zone));
        let mut cached = Builder::start(rig.cached(compiler.program()).env("TZ", zone));
        for (prelude, expression, options) in builds {
            let source = compiler.source(prelude, expression);
            let result = cached.build(&source, options);
            // The hour may turn between two builds, but not twice.
            let mut expected = uncached.build(&source, options);
            assert_ne!(expected, "failed", "{source}");
            if result != expected && cached.build(&source, options) != expected {
                expected = uncached.build(&source, options);
                faults.push(format!("{source} {options}: {result} for {expected}"));
            }
        }
    }
    assert_none(&faults);
}

fn only_mentioned(compiler: &Compiler) {
    let rig = compiler.rig();
    rig.write("work/notes.h", "/* Never use\n   __TIME__ here. */\n");
    let mut builder = Builder::start(&mut rig.cached(compiler.program()));
    let mut faults = Vec::new();
    for prelude in [
        "/* __DATE__ */",
        "enum { one = 1 }; // __DATE__",
        "enum { LAST__DATE__SEEN, __TIME__S };",
        "#include \"notes.h\"",
        "#define J(a, b) a##b\nenum { J(LAST_TI, ME) };",
    ] {
        let source = compiler.source(prelude, "1");
        let cold = builder.build(&source, "-I.");
        if builder.counted(&rig, &source, "-I.") != (cold, false) {
            faults.push(format!("{prelude}: {:?}", rig.daemon.explanations().lines().next()));
        }
    }
    assert_none(&faults);
}
