//! The tags that tell one kind of LLMP message from another.

use ll_mp::Tag;

/// The tag that LibAFL gives its events. The crate does not export it.
pub(super) const EVENT: Tag = Tag(0x2b_0741);
/// The tag of a message for the manager alone. It is never broadcast, since workers read every message as an event.
pub(super) const NOTICE: Tag = Tag(0x4b52_0001);
/// LLMP's own request to a broker to drop a client. The crate does not export it.
pub(super) const CLIENT_EXIT: Tag = Tag(0xC11_E472);
