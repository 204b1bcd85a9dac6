//! Changes this process's environment, which is sound only while the process has one thread.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io;
use std::sync::{Mutex, PoisonError};

use crate::process::procfs;

static ERASED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Returns the variables that [`erase_variable`] has removed.
pub fn erased_variables() -> BTreeMap<String, String> {
    ERASED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Removes the variable `name`, and overwrites its value so that `/proc` no longer shows it either.
///
/// It is an error if this process has a second thread, which might be reading the environment.
pub fn erase_variable(name: &str) -> io::Result<()> {
    if !procfs::is_single_threaded()? {
        return Err(io::Error::other(format!("{name} cannot be removed once a thread has been started")));
    }
    let value = std::env::var(name).unwrap_or_default();
    ERASED.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), value);
    let key = CString::new(name)?;
    // SAFETY: no other thread can use the environment, whose strings are this process's to write.
    unsafe {
        let value = libc::getenv(key.as_ptr());
        std::env::remove_var(name);
        if !value.is_null() {
            value.write_bytes(0, CStr::from_ptr(value).count_bytes());
        }
    }
    Ok(())
}
