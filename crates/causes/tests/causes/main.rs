//! The causes on small built timelines, with no binary to link.

mod gateways;
mod planted;
mod properties;
mod services;
mod shapes;
mod timeline;
