pub(crate) const FORMAT: crate::format::Format =
    crate::format::Format { name: "Zipkin JSON", recognises: |_| false, read: |_, _, _| Ok(()) };
