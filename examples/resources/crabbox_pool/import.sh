terraform import crabbox_pool.ci ci
