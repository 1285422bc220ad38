//! The file that `export` writes and `import` reads. A frame is a 32-bit little-endian length and
//! that many bytes.
//!
//! | Piece | Content |
//! |---|---|
//! | first line | `jitcache bundle 1` |
//! | for each entry, a frame | a `SealedRecord` of `record.proto`, whose place is `bundle`, with a `RecordUse` |
//! | then, for each 2 MiB of its payload, a frame | those bytes, compressed with zstd |
//! | at the end, an empty frame | followed by the number of entries, in 64 bits |

use std::io::{self, BufRead, Read, Write};

use bytes::Bytes;
use jitcache_proto::{
    Digest,
    limits::MAX_ENTRY,
    seal::{Refusal, SigningKey, TrustedKeys},
    v1::{Entry, SealedRecord},
};
use prost::Message;

const MAGIC: &str = "jitcache bundle ";
const VERSION: &str = "1";
const PLACE: &str = "bundle";
/// The most payload in one frame.
const BLOCK: usize = 2 << 20;
/// Room for a block that does not compress, and for the largest record.
const MAX_FRAME: usize = BLOCK + MAX_ENTRY;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a jitcache bundle")]
    Foreign,
    #[error("it has the unknown bundle format {0:?}; use the jitcache that wrote it")]
    Version(String),
    #[error("it is cut short")]
    CutShort,
    #[error("the record of entry {0} {1}")]
    Record(u64, Refusal),
    #[error("the content of entry {0} is altered")]
    Content(u64),
    #[error("its end is altered, or entries were added or taken out")]
    End,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutShort } else { Self::Io(error) }
    }
}

pub struct Writer<W> {
    sink: W,
    key: Option<SigningKey>,
    block: Vec<u8>,
    entries: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut sink: W, key: Option<SigningKey>) -> io::Result<Self> {
        writeln!(sink, "{MAGIC}{VERSION}")?;
        Ok(Self { sink, key, block: Vec::new(), entries: 0 })
    }

    /// Starts an entry. All of its payload must follow.
    pub fn entry(&mut self, entry: Entry, last_used: u64) -> io::Result<()> {
        self.end_block()?;
        self.entries += 1;
        self.frame(
            &SealedRecord::used_at(last_used, entry, PLACE, self.key.as_ref()).encode_to_vec(),
        )
    }

    pub fn payload(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while (&mut bytes).take((BLOCK - self.block.len()) as u64).read_to_end(&mut self.block)? > 0
        {
            if self.block.len() == BLOCK {
                self.end_block()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_block()?;
        self.frame(&[])?;
        self.sink.write_all(&self.entries.to_le_bytes())?;
        self.sink.flush()
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let packed = zstd::bulk::compress(&self.block, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        self.block.clear();
        self.frame(&packed)
    }

    fn frame(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sink.write_all(&(bytes.len() as u32).to_le_bytes())?;
        self.sink.write_all(bytes)
    }
}

pub struct Reader<R> {
    source: R,
    trusted: TrustedKeys,
    entries: u64,
    /// Of the current entry, or 0.
    pub last_used: u64,
    /// The key that signed the current entry, if any.
    pub signer: Bytes,
    /// Of the current entry's payload.
    left: u64,
    digest: Bytes,
    hasher: blake3::Hasher,
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut source: R, trusted: TrustedKeys) -> Result<Self, Error> {
        let mut line = Vec::new();
        (&mut source).take(32).read_until(b'\n', &mut line)?;
        let line = String::from_utf8_lossy(&line);
        let version = line.strip_prefix(MAGIC).ok_or(Error::Foreign)?;
        match version.strip_suffix('\n') {
            Some(VERSION) => {}
            None if VERSION.starts_with(version) => return Err(Error::CutShort),
            other => return Err(Error::Version(other.unwrap_or(version).into())),
        }
        let (signer, digest, hasher) = Default::default();
        Ok(Self { source, trusted, entries: 0, last_used: 0, signer, left: 0, digest, hasher })
    }

    /// The current entry's, counting from 1.
    pub fn number(&self) -> u64 {
        self.entries
    }

    /// The next entry, after checking what is unread of the last one.
    pub fn entry(&mut self) -> Result<Option<Entry>, Error> {
        while self.block()?.is_some() {}
        let number = self.entries + 1;
        let altered = || Error::Record(number, Refusal::Altered);
        let frame = self.frame()?.ok_or_else(altered)?;
        if frame.is_empty() {
            let mut count = [0; 8];
            self.source.read_exact(&mut count)?;
            let ends = count == self.entries.to_le_bytes() && self.source.fill_buf()?.is_empty();
            return if ends { Ok(None) } else { Err(Error::End) };
        }
        let sealed = SealedRecord::decode(Bytes::from(frame)).map_err(|_| altered())?;
        let entry = sealed.open(PLACE, &self.trusted).map_err(|why| Error::Record(number, why))?;
        (self.entries, self.left, self.digest) = (number, entry.size(), entry.digest.clone());
        (self.last_used, self.signer) = (sealed.last_used(), sealed.signer);
        self.hasher.reset();
        Ok(Some(entry))
    }

    /// More of the current payload. Its last block comes only if the whole is sound.
    pub fn block(&mut self) -> Result<Option<Bytes>, Error> {
        if self.left == 0 {
            return Ok(None);
        }
        let size = self.left.min(BLOCK as u64) as usize;
        let block = self.frame()?.and_then(|frame| zstd::bulk::decompress(&frame, size).ok());
        let block =
            block.filter(|block| block.len() == size).ok_or(Error::Content(self.entries))?;
        self.hasher.update(&block);
        self.left -= size as u64;
        if self.left == 0 && self.digest != Digest::from(self.hasher.finalize()).0[..] {
            return Err(Error::Content(self.entries));
        }
        Ok(Some(block.into()))
    }

    /// `None` for a length that no frame has.
    fn frame(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut length = [0; 4];
        self.source.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_FRAME {
            return Ok(None);
        }
        let mut frame = vec![0; length];
        self.source.read_exact(&mut frame)?;
        Ok(Some(frame))
    }
}

#[cfg(test)]
mod tests {
    use jitcache_proto::v1::{Description, Field, Part};

    use super::*;

    fn pack(payloads: &[Vec<u8>]) -> Vec<u8> {
        let mut bundle = Vec::new();
        let mut writer = Writer::new(&mut bundle, None).unwrap();
        for payload in payloads {
            let digest = Digest::of(payload).to_bytes();
            let field = Field { name: "inputs".into(), digest: digest.clone(), ..Field::default() };
            let entry = Entry {
                description: Some(Description { key_format: 1, fields: vec![field] }),
                parts: vec![Part { name: "binary".into(), size: payload.len() as u64 }],
                digest,
                ..Entry::default()
            };
            writer.entry(entry, 1).unwrap();
            payload.chunks(300_001).for_each(|chunk| writer.payload(chunk).unwrap());
        }
        writer.finish().unwrap();
        bundle
    }

    fn unpack(bundle: &[u8]) -> Result<Vec<(Entry, Vec<u8>)>, Error> {
        let mut reader = Reader::new(bundle, TrustedKeys::default())?;
        let mut entries = Vec::new();
        while let Some(entry) = reader.entry()? {
            let blocks = std::iter::from_fn(|| reader.block().transpose());
            entries.push((entry, blocks.collect::<Result<Vec<_>, _>>()?.concat()));
        }
        Ok(entries)
    }

    #[test]
    fn payloads_around_the_block_size_come_back() {
        let sizes = [1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK];
        let payloads = sizes.map(|size| {
            let mut noise = vec![0; size];
            blake3::Hasher::new().finalize_xof().fill(&mut noise);
            noise
        });
        let back = unpack(&pack(&payloads)).unwrap();
        assert!(back.iter().map(|(_, payload)| payload).eq(&payloads));
    }

    #[test]
    fn no_cut_and_no_changed_bit_gives_anything_wrong() {
        let bundle = pack(&[b"first".to_vec(), b"second".repeat(20)]);
        let sound = unpack(&bundle).unwrap();
        for length in 0..bundle.len() {
            let error = unpack(&bundle[..length]).unwrap_err();
            assert!(matches!(error, Error::CutShort) || length < MAGIC.len(), "{length}: {error}");
        }
        for bit in 0..bundle.len() * 8 {
            let mut changed = bundle.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            // A zstd frame has a few bits that mean nothing.
            assert!(unpack(&changed).ok().is_none_or(|back| back == sound), "bit {bit}");
        }
        assert!(matches!(unpack(&bundle.repeat(2)), Err(Error::End)));
        assert!(matches!(unpack(b"jitcache bundle 2\n"), Err(Error::Version(two)) if two == "2"));
    }
}
