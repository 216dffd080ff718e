pub(crate) const DELIMITED: crate::format::Format =
    crate::format::Format { name: "request log", recognises: |_| false, read: |_, _, _| Ok(()) };
pub(crate) const JSON_LINES: crate::format::Format =
    crate::format::Format { name: "request log", recognises: |_| false, read: |_, _, _| Ok(()) };
