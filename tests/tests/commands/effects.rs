//! A command does to its surroundings what the compiler would have done.

use jitcache_tests::{need, nvcc};

use crate::{check, rig, shell};

#[test]
fn an_output_that_is_there_is_replaced_or_written_into_as_the_compiler_does() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    rig.write("work/host.cpp", "int entry() { return 1; }\n");
    for (options, text) in [("-ptx k.cu", "old"), ("-c host.cpp", "old"), ("-c host.cpp", "")] {
        let compile = format!("$RUN $NVCC {options} -MD -MF list -o out");
        let again = format!(
            "rm -f out list other listed; printf '{text}' | tee other >listed; chmod 600 other listed
             ln other out; ln listed list; {compile}; stat -c '%a %h %s' out list; wc -c other listed"
        );
        check(&rig, options, [&compile, &again], false);
    }
}

#[test]
fn an_output_that_is_no_file_of_its_own_is_left_to_the_compiler() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    rig.write("work/host.cpp", "int entry() { return 1; }\n");
    for line in [
        "$RUN $NVCC -c host.cpp -o /proc/self/fd/1 >out; nm out",
        "rm -f target; ln -sf target link; $RUN $NVCC -c host.cpp -o link; stat -c %F link",
    ] {
        check(&rig, line, ["$RUN $NVCC -c host.cpp -o plain", line], true);
    }
    let onto_source = "$RUN $NVCC -c host.cpp -o host.cpp || cat host.cpp";
    assert!(shell(&rig, onto_source, true).0.contains("int entry"));
}

#[test]
fn the_log_lines_of_steps_are_printed_and_not_stored() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let (log, _) = shell(&rig, "JITCACHE_LOG=1 $RUN $NVCC -ptx k.cu 2>err; cat err", true);
    assert!(log.contains("nvcc/cicc miss") && log.contains("nvcc/compile miss"), "{log}");
    assert_eq!(shell(&rig, "$RUN $NVCC -ptx k.cu", true), (String::new(), false));
}

#[test]
fn equal_headers_count_once_only_while_their_times_are_equal() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    for (folder, value) in [("x", 1), ("y", 2)] {
        rig.write(format!("work/{folder}/api.h"), "#pragma once\n#include \"own.h\"\n");
        rig.write(format!("work/{folder}/own.h"), format!("#undef NAME\n#define NAME v{value}\n"));
    }
    rig.write("work/once.cpp", "#include \"x/api.h\"\n#include \"y/api.h\"\nint NAME;\n");
    let with_times = |x, y| {
        format!("touch -d @{x} x/api.h; touch -d @{y} y/api.h; $RUN $NVCC -c once.cpp; nm once.o")
    };
    check(&rig, "they part", [&with_times(1, 1), &with_times(1, 2)], true);
    assert!(shell(&rig, &with_times(3, 3), true).0.contains("v1"));
    assert_eq!(shell(&rig, &with_times(4, 5), true), shell(&rig, &with_times(1, 2), true));
}
