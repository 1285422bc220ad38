use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/jitcached.toml");

fn read(text: &str) -> Result<Settings, String> {
    Settings::from_text(Path::new("/etc/jitcache/d.toml"), text).map_err(|error| error.to_string())
}

#[test]
fn the_example_shows_the_defaults_and_holds_with_every_line_enabled() {
    let plain = read(EXAMPLE).unwrap();
    assert!(plain.shared && plain.credentials.is_empty());
    // Its prose has a space after the "#". The group is one that every machine has.
    let enable = |line: &'static str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
    let lines: Vec<_> = EXAMPLE.lines().map(|line| enable(line).unwrap_or(line)).collect();
    let full = read(&lines.join("\n").replace("jitcache-publishers", "root")).unwrap();
    assert_eq!(full.limits(), Settings::default().limits());
    assert_eq!(full.connections_per_user(), Settings::default().connections_per_user());
    assert_eq!(full.scrub_period(), Settings::default().scrub_period());
    assert_eq!((full.credentials.len(), full.publishers), (2, Some(Group(0))));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("shared = true\n\nmax-sise = 1", "line 3: unknown field `max-sise`"),
        ("\nmax-size = \"lots\"", "line 2: \"lots\" is not a size"),
        ("max-size = 50", "line 1: 50 has no unit"),
        ("max-size = \"0\"", "line 1: the size must be more than zero"),
        ("\r\n\r\nmax-lease = \"10\"", "line 3: \"10\" is not a time"),
        ("\npublishers = \"no such group\"", "line 2: there is no group"),
        ("listen = [\n\"unix:a\",\n\"tcp:1\"]", "line 3: \"tcp:1\" is not unix:PATH"),
        ("[[credential]]\nnamespace = \"a/b\"", "line 2: a namespace is"),
        ("[[credential]]\nnamespace = \"a\"\nrights = [\"all\"]", "line 3: unknown variant `all`"),
        (
            "credential = [{namespace='a', rights=[], token-file='a'},\n{namespace='b', rights=[]}]",
            "line 2: a credential has either",
        ),
        ("dir = 'a'\ndir = 'b'", "line 2: duplicate key"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with(&format!("/etc/jitcache/d.toml, {expected}")), "{error}");
    }
}

#[test]
fn an_empty_folder_is_not_taken_for_the_files_own() {
    for text in ["dir = ''", "dir = ' '"] {
        assert!(read(text).unwrap_err().starts_with("dir: it is empty"), "{text}");
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_not_shown() {
    let error = read("[[credential]]\ntoken = \"hunter2\"").unwrap_err();
    assert!(error.contains("line 2: unknown field `token`") && !error.contains("hunter2"));
}

#[test]
fn files_are_read_as_editors_save_them() {
    for text in ["max-size = '1GiB'", "\u{feff}\r\nmax-size = '1 gib'\r\n", "max-size=1073741824"] {
        assert_eq!(read(text).unwrap().limits().max_bytes, 1 << 30, "{text:?}");
    }
}

#[test]
fn flags_win_and_relative_paths_start_at_the_file() {
    let file = read("dir = 'store'\nmax-size = '1MiB'\nlisten = ['unix:/a']").unwrap();
    let flags = Settings::parse_from(["jitcached", "--max-size", "2 MiB", "--listen", "unix:///b"]);
    let settings = flags.over(file);
    assert_eq!(settings.limits().max_bytes, 2 << 20);
    assert_eq!(settings.listen, [Endpoint::Unix("/b".into())]);
    assert_eq!(settings.dir.unwrap(), Path::new("/etc/jitcache/store"));
}
