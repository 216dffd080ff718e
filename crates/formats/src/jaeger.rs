pub(crate) const FORMAT: crate::format::Format =
    crate::format::Format { name: "Jaeger JSON", recognises: |_| false, read: |_, _, _| Ok(()) };
