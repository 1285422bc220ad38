//! A real Redis on a Unix socket, and the leanest client that it could have.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
};

use jitcache_tests::{Process, Run, Sandbox, toolchain};

pub struct Redis {
    _server: Process,
    socket: PathBuf,
}

pub struct Client {
    stream: BufReader<UnixStream>,
    /// Kept between calls, so that a GET pays for no new pages.
    value: Vec<u8>,
}

impl Redis {
    pub fn start(sandbox: &Sandbox) -> Self {
        let socket = sandbox.path("redis");
        let mut command =
            sandbox.command(toolchain::part("redis").unwrap().join("bin/redis-server"));
        let mut server =
            command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).start();
        server.wait_for("Redis listens", |_| UnixStream::connect(&socket).is_ok());
        Self { _server: server, socket }
    }

    pub fn connect(&self) -> Client {
        Client {
            stream: BufReader::new(UnixStream::connect(&self.socket).unwrap()),
            value: Vec::new(),
        }
    }
}

impl Client {
    fn call(&mut self, words: &[&[u8]]) -> String {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        self.stream.get_mut().write_all(&request).unwrap();
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line
    }

    pub fn set(&mut self, key: &str, value: &[u8]) {
        assert_eq!(self.call(&[b"SET", key.as_bytes(), value]), "+OK\r\n");
    }

    pub fn get(&mut self, key: &str) -> &[u8] {
        let size: usize = self.call(&[b"GET", key.as_bytes()])[1..].trim_end().parse().unwrap();
        self.value.resize(size + 2, 0);
        self.stream.read_exact(&mut self.value).unwrap();
        &self.value[..size]
    }
}
