//! Kraken's manager, worker and work folder.
