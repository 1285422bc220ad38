//! Lets gRPC's C core (Python, C++, Ruby) call a Unix socket with its default settings.
//!
//! It sends the socket's percent-encoded path as `:authority`, and `h2` resets any request that has
//! a "%" there. The daemon never reads the authority, so each "%" in it becomes "_" on the way in.

/// An HPACK literal with a new name, as the C core writes it: without Huffman coding.
const LITERAL: &[u8] = b"\x40\x0a:authority";
const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
const HEADERS: u8 = 1;

#[derive(Clone, Copy)]
enum Field {
    /// This much of `LITERAL` has been seen.
    Name(usize),
    /// The second byte of a length of 127 or more comes next.
    LongLength,
    /// This much of the value is left.
    Value(usize),
}

/// Follows the frames of one connection.
pub struct AuthorityFilter {
    header: Vec<u8>,
    /// What is left of the preface or the current frame.
    left: usize,
    /// Only within a HEADERS frame.
    field: Option<Field>,
}

impl Default for AuthorityFilter {
    fn default() -> Self {
        Self { header: Vec::new(), left: PREFACE, field: None }
    }
}

impl AuthorityFilter {
    /// Takes the connection's next bytes.
    pub fn rewrite(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let wanted = if self.left > 0 { self.left } else { FRAME_HEADER - self.header.len() };
            let piece;
            (piece, bytes) = bytes.split_at_mut(wanted.min(bytes.len()));
            if self.left > 0 {
                self.left -= piece.len();
                self.field = self.field.map(|field| piece.iter_mut().fold(field, step));
                continue;
            }
            self.header.extend_from_slice(piece);
            if let [a, b, c, kind, _, _, _, _, _] = self.header[..] {
                self.left = u32::from_be_bytes([0, a, b, c]) as usize;
                self.field = (kind == HEADERS).then_some(Field::Name(0));
                self.header.clear();
            }
        }
    }
}

fn step(field: Field, byte: &mut u8) -> Field {
    match (field, *byte) {
        (Field::Name(seen), 127) if seen == LITERAL.len() => Field::LongLength,
        (Field::Name(seen), length @ 1..127) if seen == LITERAL.len() => {
            Field::Value(length.into())
        }
        (Field::Name(seen), next) if LITERAL.get(seen) == Some(&next) => Field::Name(seen + 1),
        (Field::LongLength, more @ ..128) => Field::Value(127 + usize::from(more)),
        (Field::Value(left), next) => {
            *byte = if next == b'%' { b'_' } else { next };
            if left > 1 { Field::Value(left - 1) } else { Field::Name(0) }
        }
        (_, next) => Field::Name(usize::from(next == LITERAL[0])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(mark: &str) -> Vec<u8> {
        let frame = |kind, payload: &[u8]| {
            [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, 1], payload].concat()
        };
        let short = [LITERAL, b"\x05a", mark.as_bytes(), b"2Fb\x00\x01k\x01%"].concat();
        let long = [b"@", LITERAL, b"\x7f\x03", mark.repeat(130).as_bytes(), b"%"].concat();
        let data = frame(0, &[LITERAL, b"\x01%"].concat());
        [vec![b'%'; PREFACE], frame(4, b""), frame(1, &short), data, frame(1, &long)].concat()
    }

    #[test]
    fn only_authorities_change_however_the_bytes_arrive() {
        for size in 1..connection("%").len() {
            let (mut bytes, mut filter) = (connection("%"), AuthorityFilter::default());
            bytes.chunks_mut(size).for_each(|read| filter.rewrite(read));
            assert_eq!(bytes, connection("_"), "in reads of {size}");
        }
    }
}
