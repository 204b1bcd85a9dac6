//! Ranges of mapped memory.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, mprotect, munmap};

/// Offsets that are multiples of this are page-aligned on every supported system.
pub const PAGE: usize = 64 << 10;

/// Creates a sparse file of `len` bytes in memory, which a child process can inherit.
pub fn new_file(len: usize) -> io::Result<File> {
    let file = File::from(memfd_create(c"kraken", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(len as u64)?;
    Ok(file)
}

/// A type that may live in memory which other processes write.
///
/// # Safety
/// It must consist of atomic integers only.
pub unsafe trait Zeroable {}

// SAFETY: it is an atomic integer.
unsafe impl Zeroable for AtomicU32 {}
// SAFETY: it is an atomic integer.
unsafe impl Zeroable for AtomicU64 {}

fn access(writable: bool) -> ProtFlags {
    if writable { ProtFlags::PROT_READ | ProtFlags::PROT_WRITE } else { ProtFlags::PROT_READ }
}

#[derive(Debug)]
struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the last segment that pointed into the mapping is gone.
        _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

/// A range of a shared mapping, which it keeps alive.
#[derive(Debug, Clone)]
pub struct Segment {
    _mapping: Rc<Mapping>,
    start: NonNull<u8>,
    len: usize,
}

impl Segment {
    /// Maps all of `file`. Writing to a segment that is not `writable` is a segmentation fault.
    pub fn map(file: &File, writable: bool) -> io::Result<Self> {
        let len = NonZeroUsize::new(file.metadata()?.len() as usize).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        Self::from_mapping(
            unsafe { mmap(None, len, access(writable), MapFlags::MAP_SHARED, file, 0) }?.cast(),
            len.get(),
        )
    }

    /// Maps zeroed memory that forked children share with this process.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        let len = NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN);
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        Self::from_mapping(unsafe { mmap_anonymous(None, len, access(true), flags) }?.cast(), len.get())
    }

    fn from_mapping(start: NonNull<u8>, len: usize) -> io::Result<Self> {
        let _mapping = Rc::new(Mapping { start, len });
        // SAFETY: this advice changes no contents. Without it a core dump would fill in every hole.
        unsafe { madvise(start.cast(), len, MmapAdvise::MADV_DONTDUMP) }?;
        Ok(Self { _mapping, start, len })
    }

    /// Returns a segment for `range` of this one, in the same mapping.
    pub fn part(&self, range: Range<usize>) -> Self {
        let part = &self[range];
        Self { start: NonNull::from(part).cast(), len: part.len(), ..self.clone() }
    }

    /// Views the segment as values that other processes may write at any time.
    #[inline]
    pub fn view<T: Zeroable>(&self) -> &[T] {
        assert!(self.start.cast::<T>().is_aligned());
        // SAFETY: the memory is mapped and aligned, and `T` allows any contents and any writer.
        unsafe { std::slice::from_raw_parts(self.start.cast().as_ptr(), self.len / size_of::<T>()) }
    }

    /// Makes `range` a mapping of its own, which the kernel need not split and join for [`Self::set_writable`].
    pub fn set_apart(&self, range: Range<usize>) {
        let pages = &self[range];
        // SAFETY: this advice changes no contents.
        _ = unsafe { madvise(NonNull::from(pages).cast(), pages.len(), MmapAdvise::MADV_RANDOM) };
    }

    /// Allows or forbids this process to write to `range`, which begins at a multiple of [`PAGE`].
    pub fn set_writable(&self, range: Range<usize>, writable: bool) {
        let pages = &self[range];
        // SAFETY: the pages are ours, and stay readable. At worst they stay as they were.
        _ = unsafe { mprotect(NonNull::from(pages).cast(), pages.len(), access(writable)) };
    }

    /// Gives the whole pages within `range` back to the system. They read as zeros afterwards.
    pub fn release(&mut self, range: Range<usize>) {
        if let Some(pages) = self.get_mut(range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE) {
            let len = pages.len();
            // SAFETY: the range is ours to write, and this only zeroes it.
            _ = unsafe { madvise(NonNull::from(pages).cast(), len, MmapAdvise::MADV_REMOVE) };
        }
    }
}

impl Deref for Segment {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped. Its users take turns, by LLMP's protocol or by a worker's phases.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Segment {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
