//! One model thread.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tailsight_instrument::Batch;

use super::Failure;
use super::queue::Queue;

pub(super) fn serve<I, O, E>(
    queue: &Queue<I, O>,
    mut model: impl FnMut(Vec<I>) -> Result<Vec<O>, E>,
) where
    E: Into<Box<dyn Error + Send + Sync>>,
{
    let mut jobs = Vec::new();
    while queue.wait_for_batch(&mut jobs) {
        let mut batch = Batch::start("forward");
        let (mut inputs, mut replies) = (Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            let Some(waiting) = job.item.claim.take() else { continue };
            batch.add(waiting, job.length.map(|length| length as usize));
            inputs.push(job.item.input);
            replies.push(job.item.reply);
        }
        if inputs.is_empty() {
            continue;
        }
        // A send fails if the caller has left since the batch started, which harms nobody else.
        match run(&mut model, inputs) {
            Ok(outputs) => {
                batch.end();
                replies.into_iter().zip(outputs).for_each(|(to, output)| drop(to.send(Ok(output))));
            }
            Err(failure) => {
                // The model's own words may quote one member's input, and all members get these.
                batch.fail(match failure {
                    Failure::Panicked => "the model panicked",
                    _ => "the model failed",
                });
                batch.end();
                replies.into_iter().for_each(|to| drop(to.send(Err(failure.clone()))));
            }
        }
    }
}

fn run<I, O, E>(
    model: impl FnOnce(Vec<I>) -> Result<Vec<O>, E>,
    inputs: Vec<I>,
) -> Result<Vec<O>, Failure>
where
    E: Into<Box<dyn Error + Send + Sync>>,
{
    let n_inputs = inputs.len();
    let outcome =
        catch_unwind(AssertUnwindSafe(|| model(inputs))).map_err(|_| Failure::Panicked)?;
    let error = match outcome {
        Ok(outputs) if outputs.len() == n_inputs => return Ok(outputs),
        Ok(outputs) => format!("it gave {} outputs for {n_inputs} inputs", outputs.len()).into(),
        Err(error) => error.into(),
    };
    Err(Failure::Model(error.into()))
}
