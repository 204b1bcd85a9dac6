//! The form of every object: gzip around a line of JSON, and then blobs, each after its length.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most blobs in an object.
const MAX_BLOBS: usize = 1 << 20;
/// A batch is closed once it has this many bytes.
const BATCH_LEN: usize = 4 << 20;
/// Each blob counts for this many more bytes, which keeps a batch of tiny blobs under [`MAX_BLOBS`].
const BLOB_COST: usize = 16;

/// The content of an object.
#[derive(Debug, PartialEq)]
pub(crate) struct Unpacked<H> {
    /// The line of JSON.
    pub header: H,
    /// The blobs that follow it.
    pub blobs: Vec<Vec<u8>>,
}

/// Wraps `plain` in gzip.
pub(super) fn compress(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("memory can be written")
}

/// Makes an object.
pub(crate) fn pack(header: &impl Serialize, blobs: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut plain = serde_json::to_vec(header).expect("every header can be written as JSON");
    plain.push(b'\n');
    for blob in blobs.iter().map(AsRef::as_ref) {
        plain.extend((blob.len() as u32).to_le_bytes());
        plain.extend(blob);
    }
    compress(&plain)
}

/// Reads an object of at most `max_len` unpacked bytes. It fails unless gzip's checksum and length are right.
pub(crate) fn unpack<H: DeserializeOwned>(packed: &[u8], max_len: usize) -> Result<Unpacked<H>> {
    let mut plain = Vec::new();
    GzDecoder::new(packed).take(max_len as u64 + 1).read_to_end(&mut plain).context("it is damaged")?;
    ensure!(plain.len() <= max_len, "it unpacks to over {} MiB", max_len >> 20);
    let end = plain.iter().position(|&byte| byte == b'\n').context("it has no header")?;
    let header = serde_json::from_slice(&plain[..end]).ok().context("its header is not one of Kraken's")?;
    let mut blobs = Vec::new();
    let mut rest = &plain[end + 1..];
    while !rest.is_empty() {
        ensure!(blobs.len() < MAX_BLOBS, "it has over {MAX_BLOBS} parts");
        let split = rest
            .split_first_chunk()
            .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
        let (blob, next) = split.context("it ends too soon")?;
        blobs.push(blob.to_vec());
        rest = next;
    }
    Ok(Unpacked { header, blobs })
}

/// Takes as many of `items` as fill one batch. `len` gives the bytes of an item.
pub(crate) fn next_batch<T>(
    items: &mut impl Iterator<Item = T>,
    len: impl Fn(&T) -> usize,
) -> Option<Vec<T>> {
    let mut batch = Vec::new();
    let mut total = 0;
    while total < BATCH_LEN
        && let Some(item) = items.next()
    {
        total += len(&item) + BLOB_COST;
        batch.push(item);
    }
    (!batch.is_empty()).then_some(batch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_and_no_flipped_bit_gives_other_contents() {
        let blobs = vec![b"one\n".to_vec(), Vec::new(), vec![7; 300]];
        let whole = pack(&"a\nheader", &blobs);
        let contents = Unpacked { header: "a\nheader".to_owned(), blobs };
        assert_eq!(unpack::<String>(&whole, 1000).unwrap(), contents);
        for place in 0..whole.len() {
            assert!(unpack::<String>(&whole[..place], 1000).is_err(), "cut at {place}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[place] ^= 1 << bit;
                assert!(unpack::<String>(&flipped, 1000).ok().is_none_or(|read| read == contents));
            }
        }
    }

    #[test]
    fn what_unpacks_to_too_much_is_refused() {
        let error = unpack::<String>(&pack(&"header", &[vec![0; 2 << 20]]), 1 << 20).unwrap_err();
        assert_eq!(error.to_string(), "it unpacks to over 1 MiB");
    }

    #[test]
    fn a_batch_of_empty_inputs_is_closed_before_it_has_too_many() {
        assert!(next_batch(&mut std::iter::repeat(()), |()| 0).unwrap().len() < MAX_BLOBS);
    }
}
