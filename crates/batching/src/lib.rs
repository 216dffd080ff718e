//! Batching policies for inference services, and a tokio driver for them.
