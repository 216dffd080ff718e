//! Queries over ClickHouse's HTTP interface, whose answers are whole or errors.

use std::time::Duration;

use tailsight_net::{Call, Endpoint, Login, Response};

use super::rows::{Read, Row};
use super::sql::literal;
use crate::Error;
use crate::caller::Caller;

const TIMEOUT: Duration = Duration::from_secs(600);
/// Too many queries at once, a timeout or fault on the way to a shard, or no replica reached.
const TRANSIENT: &[u32] = &[202, 209, 210, 279];
const SHARD_IS_DOWN: &[u32] = &[32, 198, 209, 210, 279, 369];
/// Such replies quote the user's name.
const LOGIN_REFUSED: &[u32] = &[192, 193, 194, 195, 516];
const READ_ONLY: u32 = 164;
/// With other values a query may leave rows out and still succeed.
const WHOLE_ANSWERS: &[(&str, &str)] = &[
    ("skip_unavailable_shards", "0"),
    ("limit", "0"),
    ("offset", "0"),
    ("read_overflow_mode", "throw"),
    ("read_overflow_mode_leaf", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("sort_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("timeout_overflow_mode_leaf", "throw"),
    ("set_overflow_mode", "throw"),
    ("distinct_overflow_mode", "throw"),
];

pub(super) struct Client {
    pub caller: Caller,
    login: Option<Login>,
    settings: Vec<(&'static str, &'static str)>,
    /// Those of the table's cluster.
    replicas: Vec<Replica>,
    /// The cluster of a table that is itself set to skip shards.
    lenient_cluster: Option<String>,
}

struct Replica {
    shard: u64,
    /// By its name, and by its address.
    addresses: [String; 2],
}

pub(crate) async fn answers(caller: &Caller) -> bool {
    let ping = Call { path: "ping", is_without_own_query: true, ..Call::default() };
    caller.probe(ping).await.is_some_and(|reply| reply == b"Ok.\n")
}

impl Client {
    pub(super) fn new(server: &Endpoint, login: Option<Login>) -> Client {
        // A server that is down is tried less often than a search: one question is many queries.
        let caller = Caller { retries: 2, ..Caller::new(server.clone()) };
        Client { caller, login, settings: Vec::new(), replicas: Vec::new(), lenient_cluster: None }
    }

    /// Overrides only the settings that need it, since a read-only user may change none.
    pub(super) async fn forbid_partial_answers(&mut self) -> Result<(), Error> {
        let names = super::sql::list(WHOLE_ANSWERS.iter().map(|(name, _)| literal(name)));
        // One row, in case `limit` is among them.
        let query = format!(
            "SELECT groupArray(name), groupArray(value) FROM system.settings WHERE name IN ({names})"
        );
        let read = |row: &mut Row| Ok((row.array(Row::text)?, row.array(Row::text)?));
        let (names, values) = self.rows(&query, read).await?.pop().unwrap_or_default();
        let differs = |(name, safe): &(&str, &str)| {
            names.iter().zip(&values).any(|(own, value)| own == name && value != safe)
        };
        self.settings = WHOLE_ANSWERS.iter().copied().filter(differs).collect();
        Ok(())
    }

    /// `engine` is that of a Distributed table, in full.
    pub(super) async fn learn_shards(&mut self, engine: &str) {
        let cluster = engine.split(['(', ',']).nth(1).unwrap_or_default().trim_matches([' ', '\'']);
        let query = format!(
            "SELECT toUInt64(shard_num), host_name, host_address, toUInt64(port) FROM system.clusters \
             WHERE cluster = {}",
            literal(cluster)
        );
        let replica = |row: &mut Row| {
            let (shard, hosts, port) = (row.count()?, [row.text()?, row.text()?], row.count()?);
            Ok(Replica { shard, addresses: hosts.map(|host| format!("{host}:{port}")) })
        };
        // A user who may not read it still gets the server's own words, which have the address.
        self.replicas = self.rows(&query, replica).await.unwrap_or_default();
        let skips = engine.split_once("skip_unavailable_shards = ").map(|(_, value)| value);
        self.lenient_cluster =
            skips.filter(|it| !it.starts_with(['0', 'f'])).map(|_| cluster.into());
    }

    pub(super) async fn check_shards(&self) -> Result<(), Error> {
        let Some(cluster) = &self.lenient_cluster else { return Ok(()) };
        let query = format!("SELECT count() FROM cluster({}, system.one)", literal(cluster));
        self.bytes(&query).await.map(drop)
    }

    pub(super) async fn rows<T>(
        &self,
        query: &str,
        read: impl Fn(&mut Row) -> Read<T>,
    ) -> Result<Vec<T>, Error> {
        let reply = self.bytes(query).await?;
        let (mut rest, mut rows) = (Row(&reply), Vec::new());
        while !rest.0.is_empty() {
            rows.push(read(&mut rest).map_err(|_| self.cut_short())?);
        }
        Ok(rows)
    }

    pub(super) async fn bytes(&self, query: &str) -> Result<Vec<u8>, Error> {
        // Otherwise a fault after the first rows comes with the status 200.
        let format = [("default_format", "RowBinary"), ("wait_end_of_query", "1")];
        let call = Call {
            query: &[&format[..], &self.settings].concat(),
            body: Some(query),
            login: self.login.as_ref(),
            timeout: TIMEOUT,
            ..Call::default()
        };
        let is_transient =
            |reply: &Response| exception(reply).is_some_and(|it| TRANSIENT.contains(&it.0));
        let reply = self.caller.call(&call, is_transient).await?;
        match (exception(&reply), reply) {
            (Some((code, words)), _) => Err(self.explain(code, &words)),
            (None, Response { refusal: Some(refusal), .. }) => Err(refusal.into()),
            (None, reply) => Ok(reply.body),
        }
    }

    pub(super) fn cut_short(&self) -> Error {
        self.caller.error("sent a reply that is cut short. Check for a proxy in between")
    }

    fn explain(&self, code: u32, words: &str) -> Error {
        if LOGIN_REFUSED.contains(&code) {
            return self.caller.error(
                "refused the login. Set CLICKHOUSE_USER, and CLICKHOUSE_PASSWORD or \
                 CLICKHOUSE_PASSWORD_FILE",
            );
        }
        let hidden = self.login.as_ref().map_or(words.to_owned(), |login| login.redact(words));
        // An old server repeats itself from there on.
        let quote = self.caller.quote(hidden.split(", e.what()").next().unwrap_or_default());
        self.caller.error(match code {
            _ if SHARD_IS_DOWN.contains(&code) => format!(
                "cannot reach {}, and without it the figures would be wrong. Bring it back, and \
                 try again. It says: {quote}",
                self.shards_in(words)
            ),
            READ_ONLY if !self.settings.is_empty() => format!(
                "may leave rows out for this user, who cannot change that. Set {} in the user's \
                 profile, or readonly = 2",
                super::sql::list(self.settings.iter().map(|(name, safe)| format!("{name} = {safe}")))
            ),
            _ => format!("refused a query: {quote}. Check the user's rights and limits, or take a shorter range"),
        })
    }

    fn shards_in(&self, words: &str) -> String {
        let is_named = |address: &String| {
            let mut after =
                words.match_indices(address.as_str()).map(|(at, it)| &words[at + it.len()..]);
            after.any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let named = self.replicas.iter().filter(|replica| replica.addresses.iter().any(is_named));
        let named: Vec<String> =
            named.map(|it| format!("shard {} ({})", it.shard, it.addresses[0])).collect();
        if named.is_empty() { "a shard".to_owned() } else { named.join(" or ") }
    }
}

/// Its code and its words. Behind a proxy that drops `wait_end_of_query`, it may follow some rows.
fn exception(reply: &Response) -> Option<(u32, String)> {
    const LONGEST: usize = 16 << 10;
    let is_refused = reply.refusal.is_some();
    let from = if is_refused { 0 } else { reply.body.len().saturating_sub(LONGEST) };
    let text = (is_refused || reply.body.ends_with(b"\n"))
        .then(|| String::from_utf8_lossy(&reply.body[from..]))?;
    let (_, words) = text.split_once("Code: ").filter(|(_, words)| words.contains("Exception"))?;
    let code = words.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    Some((code, words.split_once("Exception: ").map_or(words, |(_, rest)| rest).to_owned()))
}
