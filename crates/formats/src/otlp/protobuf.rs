pub(crate) const PROTOBUF: crate::format::Format =
    crate::format::Format { name: "OTLP protobuf", recognises: |_| false, read: |_, _, _| Ok(()) };
