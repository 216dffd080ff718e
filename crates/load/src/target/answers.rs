//! Single requests whose replies are kept, outside any run.

use tailsight_net::reply::Reading;
use tailsight_net::{Connector, Exchange, FailureKind, grpc, http1, within};

use super::{Target, TargetSpec, address};
use crate::{Error, Plan};

/// Whether anything takes a connection at the address.
pub async fn is_listening(spec: &TargetSpec) -> Result<bool, Error> {
    let address = address(spec)?;
    let found = Connector::resolve_even_if_down(&address, address.is_grpc()).await?;
    Ok(found.1.is_none())
}

impl Target {
    /// Sends the first requests of the plan's seed one by one, with the same text at each call.
    /// It fails at the first that does.
    pub fn answers(&self, plan: &Plan, count: u64) -> Result<Vec<Vec<u8>>, Error> {
        // A cache must not have seen the text of the run itself.
        let plan = Plan { repeats_content: true, seed: !plan.seed.rotate_left(32), ..plan.clone() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        tokio::task::LocalSet::new().block_on(&runtime.map_err(Error::Setup)?, async {
            let (channels, mut replies) = (grpc::Channels::new(&self.connector), Vec::new());
            for serial in 0..count {
                // Some servers hang up a moment after a stream, which only a reply that is parsed tells.
                let pool = http1::Pool::new(self.connector.clone());
                let mut request = self.builder.make(&plan, plan.seed, serial, None);
                let mut exchange = Exchange::new(Reading::Keep);
                let call = self.builder.send(&mut request, (&pool, &channels), &mut exchange);
                let outcome = within(plan.timeout, call).await.map_err(|it| it.kind);
                match (outcome, exchange.reply.status) {
                    (Ok(_), Some(..300) | None) => replies.push(exchange.reply.body),
                    (Ok(_), Some(status)) => {
                        return Err(Error::Unanswered(FailureKind::Http(status)));
                    }
                    (Err(failure), _) => return Err(Error::Unanswered(failure)),
                }
            }
            Ok(replies)
        })
    }
}
