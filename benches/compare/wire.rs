//! The lightest possible Redis client, so that the figures are the servers' and not a client library's.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

pub struct Wire {
    stream: BufReader<TcpStream>,
    output: Vec<u8>,
    line: Vec<u8>,
}

impl Wire {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::with_capacity(1 << 16, stream), output: Vec::new(), line: Vec::new() }
    }

    pub fn push(&mut self, parts: &[impl AsRef<[u8]>]) {
        write!(self.output, "*{}\r\n", parts.len()).unwrap();
        for part in parts.iter().map(AsRef::as_ref) {
            write!(self.output, "${}\r\n", part.len()).unwrap();
            self.output.extend_from_slice(part);
            self.output.extend_from_slice(b"\r\n");
        }
    }

    /// Sends what was pushed and reads `replies` replies. Returns how many strings they held.
    pub fn exchange(&mut self, mut replies: usize) -> usize {
        self.stream.get_mut().write_all(&self.output).unwrap();
        self.output.clear();
        let mut strings = 0;
        while replies > 0 {
            replies -= 1;
            self.line.clear();
            self.stream.read_until(b'\n', &mut self.line).unwrap();
            let length =
                || self.line[1..self.line.len() - 2].iter().fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'));
            match self.line[..2] {
                [b'-', _] => panic!("{}", String::from_utf8_lossy(&self.line)),
                [_, b'-'] => {}
                [b'*', _] => replies += length(),
                [b'%', _] => replies += 2 * length(),
                [b'$', _] => {
                    strings += 1;
                    self.skip(length() + 2);
                }
                _ => {}
            }
        }
        strings
    }

    fn skip(&mut self, mut bytes: usize) {
        while bytes > 0 {
            let available = self.stream.fill_buf().unwrap().len().min(bytes);
            assert!(available > 0, "Redis closed the connection");
            self.stream.consume(available);
            bytes -= available;
        }
    }
}
