//! Cases in which the working folder changes. Some compilers make relative paths absolute, so a path
//! below the writer's working folder may or may not mean the same file to a reader elsewhere.

use crate::cases::{Case, case, moved};

/// The header is the first folder's for both builds. The second folder keeps a copy of the old one.
const fn absolute(name: &'static str, prelude: &'static str, options: &'static str) -> Case {
    let scripts = ["define one/inc/v.h 1; define two/inc/v.h 1", "define one/inc/v.h 2"];
    Case { prelude, options, scripts, ..moved(name, "") }
}

pub const CASES: &[Case] = &[
    moved("a relative -I", "define one/inc/v.h 1; define two/inc/v.h 2"),
    Case { options: "", ..moved("the working folder", "define one/v.h 1; define two/v.h 2") },
    Case {
        options: "-I../inc",
        folders: ["one/work", "two/work"],
        ..case(
            "above the working folder",
            "mkdir -p one/work two/work; define one/inc/v.h 1; define two/inc/v.h 2",
            "",
        )
    },
    Case {
        options: "-Ifirst -I$HERE/inc",
        ..moved(
            "a shadow in another working folder",
            "mkdir one; define inc/v.h 1; define two/first/v.h 2",
        )
    },
    absolute("an absolute -I below the working folder", "#include \"v.h\"", "-I$HERE/one/inc"),
    absolute("an absolute and a relative -I", "#include \"v.h\"", "-I$HERE/one/inc -Iinc"),
    absolute("an absolute -I above the working folder", "#include \"one/inc/v.h\"", "-I$HERE"),
    absolute("an absolute name", "#include \"$HERE/one/inc/v.h\"", "-Iinc"),
    absolute(
        "an absolute name that is computed",
        "#define TEXT(x) #x\n#define IN(top, name) TEXT(top/one/inc/name)\n#include IN($HERE, v.h)",
        "-Iinc",
    ),
    absolute(
        "an absolute name that is pasted",
        "#define TEXT(x) #x\n#define IN(a, b) TEXT($HERE/a##b/inc/v.h)\n#include IN(o, ne)",
        "-Iinc",
    ),
    Case {
        prelude: "#include \"v.h\"",
        options: "-Iinc -I$HERE/one/inc",
        scripts: ["define one/inc/v.h 1; mkdir two", "define two/inc/v.h 2"],
        ..moved("a relative -I that was also given as an absolute one", "")
    },
    Case {
        options: "-I../inc",
        folders: ["work", "work"],
        sets_pwd: true,
        ..case(
            "above a working folder that is a link",
            "mkdir -p a/work b/work; define a/inc/v.h 1; define b/inc/v.h 2; define inc/v.h 3; ln -s a/work",
            "ln -sfn b/work; define inc/v.h 4",
        )
    },
    Case {
        sets_pwd: true,
        ..moved("a relative -I, with PWD", "define one/inc/v.h 1; define two/inc/v.h 2")
    },
];
