"""One server of several serving processes, called shards, which share its port."""
