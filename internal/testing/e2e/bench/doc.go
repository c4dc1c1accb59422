// Package bench measures the provider's overhead against the alternatives. Its tests need Linux and
// the build tag bench, and `make bench` runs them all. They end by printing one Markdown table. A
// missed target is reported there; only an incorrect result fails a test.
//
// These variables set the sizes:
//
//	BENCH_ROUNDS        rounds after the warm-up (5, but 3 in the slowest tests)
//	BENCH_CONTAINERS    containers in TestDocker_LifecycleTime (50)
//	BENCH_LEASES        leases in TestScale_GrowsLinearly, compared with a tenth as many, and in TestForeignMachines_RequestCount (1000)
//	BENCH_TOMBSTONES    tombstones in TestTombstones_OperationTime (1000000)
//	BENCH_CALLS         calls per sample in TestTombstones_OperationTime (20)
//	BENCH_COPY_MB       size of the large file in TestConnect_ExecAndCopyTime (200)
//	BENCH_COPY_FILES    small files in TestConnect_ExecAndCopyTime (10000)
//	BENCH_OPEN_LEASES   open leases in TestExec_NameLookupTime (10000)
//	BENCH_LISTED        tombstones in TestListAll_TimeAndMemory (100000)
//	BENCH_DATA_ROWS     rows in TestLeasesDataSource_TimeAndMemory (16000)
//	BENCH_HISTORY_ROWS  old rows in TestHistory_QueryTime (1000000)
//	BENCH_QUOTA_LEASES  leases in TestQuota_ApplyTime (100)
//	BENCH_SIZES         open leases in TestInterfaces_CostByLeaseCount (1,100,10000)
//	BENCH_OVERDUE       expired VMs in TestReap_TimePerLease (500); BENCH_OVERDUE_SERIAL is its baseline's
//	BENCH_REAP_ROUNDS   rounds in TestReapEvery_ResourceUsage (200)
//
// Ledgers are created under TMPDIR, which must be on a disk.
package bench
