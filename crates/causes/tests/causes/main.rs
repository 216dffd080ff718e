//! The causes on small built timelines, with no binary to link.

mod planted;
mod properties;
mod services;
mod shapes;
mod timeline;
