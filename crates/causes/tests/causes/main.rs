//! The causes on small built timelines, with no binary to link.

mod planted;
mod services;
mod timeline;
