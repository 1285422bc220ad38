//! Changes that leave a build's source and options alone, and change its result.

use jitcache_tests::builder::Compiler;

/// What the scripts can call. Every version of a header has one size and one modification time.
pub const FUNCTIONS: &str = r##"
put() { mkdir -p "$(dirname "$1")"; file=$1; shift; printf '%s\n' "$@" >"$file"; touch -d @1600000000 "$file"; }
define() { put "$1" "#define VALUE $2"; }
once() { put "$1" '#pragma once' '#include "part.h"'; }
part() { put "$1" '#undef VALUE' "#define VALUE $2"; }
"##;

/// Each has a folder of its own, where its scripts run, and which `$HERE` stands for in `options`
/// and `prelude`.
#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub applies: fn(&Compiler) -> bool,
    /// Defines `VALUE`.
    pub prelude: &'static str,
    pub options: &'static str,
    /// Shell lines: the one that sets the scene, and the change.
    pub scripts: [&'static str; 2],
    /// The working folder, before and after.
    pub folders: [&'static str; 2],
    /// Whether `PWD` follows, as a shell spells it.
    pub sets_pwd: bool,
    /// A variable that is set along with the change.
    pub variable: Option<(&'static str, &'static str)>,
    /// Whether a repeated build must hit. Otherwise it only has to be right.
    pub hits: bool,
}

pub const fn case(name: &'static str, scene: &'static str, change: &'static str) -> Case {
    Case {
        name,
        applies: |_| true,
        prelude: "#include \"v.h\"",
        options: "-Iinc",
        scripts: [scene, change],
        folders: [".", "."],
        sets_pwd: false,
        variable: None,
        hits: true,
    }
}

const fn edited(name: &'static str) -> Case {
    case(name, "define inc/v.h 1", "define inc/v.h 2")
}

pub const fn moved(name: &'static str, scene: &'static str) -> Case {
    Case { folders: ["one", "two"], ..case(name, scene, "") }
}

/// A header with `#pragma once` is included by two paths, which may or may not be one file.
const fn twice(name: &'static str, scene: &'static str, change: &'static str) -> Case {
    let prelude = "#include \"a/once.h\"\n#include \"b/once.h\"";
    Case { prelude, options: "-I.", ..case(name, scene, change) }
}

const fn clang(case: Case) -> Case {
    Case { applies: |compiler| !matches!(compiler, Compiler::Nvrtc(_)), ..case }
}

const fn nvrtc(case: Case) -> Case {
    Case { applies: |compiler| matches!(compiler, Compiler::Nvrtc(_)), ..case }
}

const fn setting(name: &'static str, value: &'static str, applies: fn(&Compiler) -> bool) -> Case {
    let prelude = "#ifndef VALUE\n#define VALUE 1\n#endif";
    Case { applies, prelude, options: "", variable: Some((name, value)), ..case(name, "", "") }
}

const fn probed(name: &'static str, prelude: &'static str) -> Case {
    Case { prelude, ..case(name, "put inc/other.h", "put inc/flag.h") }
}

/// The pragma compares the times of two files, which no entry can vouch for.
const fn depended_on(name: &'static str, prelude: &'static str) -> Case {
    clang(Case { prelude, hits: false, ..case(name, "put inc/table.def", "rm inc/table.def") })
}

pub const ASSEMBLED: &str = "a file that the assembler reads";

pub const CASES: &[Case] = &[
    edited("an edited header"),
    Case { options: "-I$HERE/inc", ..edited("an edited header at an absolute path") },
    Case {
        options: "-I/proc/self/cwd/outer",
        prelude: "#include \"o.h\"",
        hits: false,
        ..case(
            "through /proc",
            "put outer/o.h '#include \"table.def\"'; define outer/table.def 1",
            "define outer/table.def 2",
        )
    },
    Case {
        options: "-I/proc/self/cwd/inc",
        hits: false,
        ..moved(
            "another working folder through /proc",
            "define one/inc/v.h 1; define two/inc/v.h 2",
        )
    },
    Case { options: "-I/dev/..$HERE/inc", hits: false, ..edited("through /dev") },
    Case { options: "-I/sys/..$HERE/inc", hits: false, ..edited("through /sys") },
    Case {
        prelude: "#include \"v.so\"\n#include \"v.cfg\"\n#include \"v.bc\"",
        ..case(
            "a header named like a library",
            "define inc/v.so 1; put inc/v.cfg; put inc/v.bc",
            "define inc/v.so 2",
        )
    },
    case("a link to a folder", "define a/v.h 1; define b/v.h 2; ln -s a inc", "ln -sfn b inc"),
    case(
        "a chain of links",
        "define a.h 1; define b.h 2; mkdir inc; ln -s a.h l; ln -s ../l inc/v.h",
        "ln -sf b.h l",
    ),
    Case {
        options: "-Ifirst -Iinc",
        ..case(
            "a dangling link comes alive",
            "define inc/v.h 1; mkdir first; ln -s ../late.h first/v.h",
            "define late.h 2",
        )
    },
    Case {
        options: "-Ifirst -Iinc",
        ..case(
            "a file becomes a folder",
            "define inc/v.h 1; put first",
            "rm first; define first/v.h 2",
        )
    },
    Case {
        options: "-Ifirst -Iinc",
        ..case(
            "a folder becomes a header",
            "define inc/v.h 1; mkdir -p first/v.h",
            "rmdir first/v.h; define first/v.h 2",
        )
    },
    Case {
        options: "-Ilink/../inc",
        ..case(
            "`..` through a link",
            "mkdir -p a/deep b/deep; define a/inc/v.h 1; define b/inc/v.h 2; define inc/v.h 3; ln -s a/deep link",
            "ln -sfn b/deep link; define inc/v.h 4",
        )
    },
    Case {
        options: "-Ilater/../first -Iinc",
        ..clang(case(
            "`..` through a folder that appears",
            "define inc/v.h 1; define first/v.h 2",
            "mkdir later",
        ))
    },
    twice(
        "a link becomes a copy",
        "once a/once.h; part a/part.h 1; part b/part.h 2; ln -s ../a/once.h b/",
        "rm b/once.h; once b/once.h",
    ),
    twice(
        "a copy becomes a link",
        "once a/once.h; once b/once.h; part a/part.h 1; part b/part.h 2",
        "ln -sf ../a/once.h b/",
    ),
    twice(
        "a hard link becomes a copy",
        "once a/once.h; part a/part.h 1; part b/part.h 2; ln a/once.h b/",
        "rm b/once.h; once b/once.h",
    ),
    Case {
        prelude: "#include \"a/once.h\"\n#undef VALUE\n#define VALUE 2\n#include \"b/once.h\"",
        ..twice(
            "a linked folder becomes a copy",
            "once a/once.h; part a/part.h 1; ln -s a b",
            "rm b; cp -a a b",
        )
    },
    Case {
        prelude: "#include <v.h>",
        options: "-Ia -Ib -Ic",
        ..clang(case(
            "a searched folder becomes the one before it",
            "put a/v.h '#ifdef SEEN' '#define VALUE 1' '#else' '#define SEEN' '#include_next <v.h>' '#endif'; cp -a a b; define c/v.h 2",
            "rm -r b; ln -s a b",
        ))
    },
    probed(
        "__has_include",
        "#if __has_include(\"flag.h\")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
    ),
    probed(
        "a pasted __has_include",
        "#define J(a, b) a##b\n#if J(__has_, include)(\"flag.h\")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
    ),
    clang(Case {
        scripts: ["", "put flag.h 1"],
        ..probed(
            "__has_embed",
            "#if __has_embed(\"flag.h\")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
        )
    }),
    clang(Case {
        scripts: [": >flag.h", "put flag.h 1"],
        ..probed(
            "__has_embed of an empty file",
            "#if __has_embed(\"$HERE/flag.h\") == 2\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
        )
    }),
    Case {
        applies: |compiler| matches!(compiler, Compiler::Pocl(_)) && cfg!(target_arch = "x86_64"),
        prelude: "#include \"v.h\"\n\
            #define VALUE ({ int v; __asm__(\"xor %0, %0\\n.byte 0xb0\\n\" FROM \" \\\"$HERE/byte\\\", 0, 1\" : \"=a\"(v)); v; })",
        hits: false,
        ..case(ASSEMBLED, "put inc/v.h '#define FROM \".INC\" \"bin\"'; put byte 1", "put byte 2")
    },
    clang(Case {
        prelude: "enum { VALUE =\n#embed \"byte\" limit(1)\n};",
        ..case("#embed", "put byte 1", "put byte 2")
    }),
    clang(Case { prelude: "#import \"v.h\"", ..edited("#import") }),
    clang(Case { prelude: "#inc\\\rlude \"v.h\"", ..edited("a line joined at a carriage return") }),
    clang(Case {
        prelude: "#inc\\\x0c\nlude \"v.h\"",
        ..edited("a line joined after a form feed")
    }),
    nvrtc(Case { prelude: "", options: "-Iinc --pre-include=v.h", ..edited("--pre-include") }),
    depended_on("#pragma GCC dependency", "#pragma GCC dependency \"table.def\"\n#define VALUE 1"),
    depended_on("_Pragma", "_Pragma(\"GCC dependency \\\"table.def\\\"\")\n#define VALUE 1"),
    clang(Case {
        options: "-Iinc -Werror",
        hits: false,
        ..case(
            "a dependency becomes newer",
            "put inc/v.h '#pragma GCC dependency \"table.def\"' '#define VALUE 1'; put inc/table.def",
            "touch inc/table.def",
        )
    }),
    clang(Case {
        hits: false,
        ..case(
            "a pasted __TIMESTAMP__",
            "put inc/v.h '#define J(a, b) a##b' 'constant char stamp[] = J(__TIMES, TAMP__);' '#define VALUE stamp[23]'",
            "touch -d @1700000000 inc/v.h",
        )
    }),
    setting("POCL_EXTRA_BUILD_FLAGS", "-DVALUE=2", |it| matches!(it, Compiler::Pocl(_))),
    setting("OPENCL_PROGRAM_COMPILE_OPTIONS", "-DVALUE=2", |it| matches!(it, Compiler::Intel(_))),
];
