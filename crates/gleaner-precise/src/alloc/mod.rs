//! Handing out memory. Threads and workers bump through private [`Buffer`]s, and come to the one locked
//! [`Space`] for more.

mod budget;
mod buffer;
mod exhaustion;
mod old;
mod pressure;
mod space;

pub(crate) use budget::Budget;
pub(crate) use buffer::{Buffer, Want, place_old};
pub(crate) use space::{Reservation, Space};
