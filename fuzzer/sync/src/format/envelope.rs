//! The form of every object: gzip around a line of JSON, and then blobs, each after its length.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use object_store::PutPayload;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_BLOBS: usize = 1 << 20;
/// A batch is closed once it has this many bytes. Each blob counts for a few more, which keeps it under the limit.
const BATCH_LEN: usize = 4 << 20;
const BLOB_COST: usize = 16;

pub(crate) fn pack(header: &impl Serialize, blobs: &[impl AsRef<[u8]>]) -> PutPayload {
    let write = || -> std::io::Result<Vec<u8>> {
        let mut plain = serde_json::to_vec(header)?;
        plain.push(b'\n');
        for blob in blobs.iter().map(AsRef::as_ref) {
            plain.extend((blob.len() as u32).to_le_bytes());
            plain.extend(blob);
        }
        let mut packed = GzEncoder::new(Vec::new(), Compression::new(3));
        packed.write_all(&plain)?;
        packed.finish()
    };
    write().expect("our headers are JSON, and memory can be written").into()
}

/// Nothing is returned unless gzip's checksum and length are right.
pub(crate) fn unpack<H: DeserializeOwned>(packed: &[u8], max_len: usize) -> Result<(H, Vec<Vec<u8>>)> {
    let mut plain = Vec::new();
    GzDecoder::new(packed).take(max_len as u64 + 1).read_to_end(&mut plain).context("it is damaged")?;
    ensure!(plain.len() <= max_len, "it unpacks to over {} MiB", max_len >> 20);
    let end = plain.iter().position(|&byte| byte == b'\n').context("it has no header")?;
    let header = serde_json::from_slice(&plain[..end]).ok().context("its header is not one of Kraken's")?;
    let (mut blobs, mut rest) = (Vec::new(), &plain[end + 1..]);
    while !rest.is_empty() {
        ensure!(blobs.len() < MAX_BLOBS, "it has over {MAX_BLOBS} parts");
        let split = rest
            .split_first_chunk()
            .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
        let (blob, next) = split.context("it ends too soon")?;
        blobs.push(blob.to_vec());
        rest = next;
    }
    Ok((header, blobs))
}

/// As many of `items` as make up one batch, given the bytes of each.
pub(crate) fn next_batch<T>(
    items: &mut impl Iterator<Item = T>,
    len: impl Fn(&T) -> usize,
) -> Option<Vec<T>> {
    let (mut batch, mut total) = (Vec::new(), 0);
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

    fn packed(blobs: &[Vec<u8>]) -> Vec<u8> {
        pack(&"a\nheader", blobs).iter().flat_map(|part| part.to_vec()).collect()
    }

    #[test]
    fn no_cut_and_no_flipped_bit_gives_other_contents() {
        let blobs = vec![b"one\n".to_vec(), Vec::new(), vec![7; 300]];
        let (whole, contents) = (packed(&blobs), ("a\nheader".to_owned(), blobs));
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
        let error = unpack::<String>(&packed(&[vec![0; 2 << 20]]), 1 << 20).unwrap_err();
        assert_eq!(error.to_string(), "it unpacks to over 1 MiB");
    }

    #[test]
    fn a_batch_of_empty_inputs_is_closed_before_it_has_too_many() {
        assert!(next_batch(&mut std::iter::repeat(()), |()| 0).unwrap().len() < MAX_BLOBS);
    }
}
