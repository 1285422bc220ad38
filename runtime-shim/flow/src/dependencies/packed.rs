//! A list that is too long for an entry, as one dependency. `entry.proto` has the form.

use std::io::Read;

use jitcache_proto::{
    Digest, Hasher,
    limits::MAX_ENTRY,
    v1::{Dependency, Entry, dependency::State},
};
use prost::Message;

use crate::{Bypass, Reason};

/// An entry needs the rest for its description.
const ROOM: usize = MAX_ENTRY / 4 * 3;
const MAX_UNPACKED: usize = 64 << 20;
/// Enough of a file's hash to say which one has changed.
pub(super) const KEPT: usize = 4;

pub(super) fn of_contents(digests: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    let mut hasher = Hasher::default();
    digests.into_iter().for_each(|digest| _ = hasher.piece(digest));
    hasher.finish()
}

/// `list`, packed if need be.
pub(super) fn fit(mut list: Vec<Dependency>) -> Result<Vec<Dependency>, Bypass> {
    if list.iter().map(Message::encoded_len).sum::<usize>() <= ROOM {
        return Ok(list);
    }
    let too_many = Reason::TooManyFiles.because(format_args!("{} paths", list.len()));
    let contents = list.iter_mut().filter(|it| it.state() == State::Content);
    let digest = of_contents(contents.map(|it| {
        let whole = it.digest.clone();
        it.digest.truncate(KEPT);
        whole
    }));
    let plain = Entry { dependencies: list, ..Entry::default() }.encode_to_vec();
    let packed = Some(plain).filter(|plain| plain.len() <= MAX_UNPACKED);
    let packed = packed.and_then(|plain| zstd::bulk::compress(&plain, 9).ok());
    let path = packed.filter(|packed| packed.len() <= ROOM).ok_or(too_many)?.into();
    let (state, digest) = (State::Packed.into(), digest.to_bytes());
    Ok(vec![Dependency { path, state, digest, root: String::new() }])
}

/// The list that a dependency stands for, if it is a sound packed one.
pub fn unpack(packed: &Dependency) -> Option<Vec<Dependency>> {
    let frame = Some(&packed.path[..]).filter(|_| packed.state() == State::Packed)?;
    let mut plain = Vec::new();
    zstd::Decoder::new(frame).ok()?.take(MAX_UNPACKED as u64 + 1).read_to_end(&mut plain).ok()?;
    let plain = bytes::Bytes::from(Some(plain).filter(|plain| plain.len() <= MAX_UNPACKED)?);
    Some(Entry::decode(plain).ok()?.dependencies)
}
