//! Items sorted into numbered buckets, in two flat vectors.

pub struct Buckets {
    bounds: Vec<u32>,
    items: Vec<u32>,
}

impl Buckets {
    pub fn new(buckets: usize, items: usize, bucket_of: impl Fn(u32) -> Option<u32>) -> Buckets {
        let mut bounds = vec![0u32; buckets + 2];
        (0..items as u32)
            .filter_map(&bucket_of)
            .for_each(|bucket| bounds[bucket as usize + 2] += 1);
        for idx in 1..bounds.len() {
            bounds[idx] += bounds[idx - 1];
        }
        let mut sorted = vec![0; bounds[buckets + 1] as usize];
        for item in 0..items as u32 {
            if let Some(bucket) = bucket_of(item) {
                let next_free = &mut bounds[bucket as usize + 1];
                sorted[*next_free as usize] = item;
                *next_free += 1;
            }
        }
        Buckets { bounds, items: sorted }
    }

    fn range(&self, bucket: u32) -> std::ops::Range<usize> {
        self.bounds[bucket as usize] as usize..self.bounds[bucket as usize + 1] as usize
    }

    pub fn get(&self, bucket: u32) -> &[u32] {
        &self.items[self.range(bucket)]
    }

    pub fn get_mut(&mut self, bucket: u32) -> &mut [u32] {
        let range = self.range(bucket);
        &mut self.items[range]
    }
}
