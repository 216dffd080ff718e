pub(crate) const FORMAT: crate::format::Format = crate::format::Format {
    name: "OpenTelemetry console",
    recognises: |_| false,
    read: |_, _, _| Ok(()),
};
