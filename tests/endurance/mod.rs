//! Long runs amid faults, overload, and a machine that runs out of something.

mod soak;
