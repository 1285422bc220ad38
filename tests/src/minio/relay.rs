//! Stands between the nodes and MinIO, counts their requests, and injects faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    Delay(Duration),
    /// Answers requests that start so with this status.
    Refuse(&'static str, u16),
    /// Passes on this many bytes of answers a second.
    Throttle(u32),
}

#[derive(Default)]
struct State {
    fault: Fault,
    requests: Vec<String>,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                thread::spawn(move || serve(&client, server, &state));
            }
        });
        relay
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().unwrap().fault = fault;
    }

    /// The requests since this was last asked, such as "GET records".
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn serve(mut client: &TcpStream, server: SocketAddr, state: &Arc<Mutex<State>>) -> io::Result<()> {
    let mut server = TcpStream::connect(server)?;
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    answers.set_nodelay(true).and(back.set_nodelay(true))?;
    let shared = state.clone();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(size @ 1..) = answers.read(&mut buffer)
            && back.write_all(&buffer[..size]).is_ok()
        {
            let fault = shared.lock().unwrap().fault;
            if let Fault::Throttle(rate) = fault {
                thread::sleep(Duration::from_secs(size as u64) / rate);
            }
        }
        back.shutdown(Shutdown::Both)
    });
    let mut requests = BufReader::new(client);
    while let Some((line, request)) = read_request(&mut requests) {
        let fault = {
            let mut state = state.lock().unwrap();
            state.requests.push(line.clone());
            state.fault
        };
        match fault {
            Fault::Refuse(start, status) if line.starts_with(start) => {
                write!(client, "HTTP/1.1 {status} No\r\ncontent-length: 0\r\n\r\n")?;
                continue;
            }
            Fault::Delay(time) => thread::sleep(time),
            _ => {}
        }
        server.write_all(&request)?;
    }
    server.shutdown(Shutdown::Both)
}

/// Its method and the ending of its object's name, and all of its bytes.
fn read_request(source: &mut impl BufRead) -> Option<(String, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        source.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let (method, rest) = head.split_once(' ')?;
    let name = match rest.split(' ').next()? {
        bulk if bulk.ends_with("?delete") => "BULK DELETE".into(),
        _ if method == "DELETE" => "DELETE".into(),
        list if list.contains("list-type=") || list.contains("comp=list") => "LIST".into(),
        target => format!("{method} {}", target.rsplit(['.', '/']).next()?),
    };
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = head.into_bytes();
    source.take(length.unwrap_or(0)).read_to_end(&mut request).ok()?;
    Some((name, request))
}
