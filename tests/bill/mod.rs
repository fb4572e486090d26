//! The scripted model's billing, and the benchmark that rests on it.

mod meter;
mod shapes;
