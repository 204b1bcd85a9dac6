//! What runs in the process that fuzzes: its connection to the manager, and its event manager.

mod connection;
mod events;
mod new_paths;
mod pace;
mod private_corpus;

pub use connection::ManagerConnection;
pub(crate) use connection::connect_as_worker;
pub use events::WorkerEvents;
pub use new_paths::NewPathFeedback;
pub use pace::Avoidance;
