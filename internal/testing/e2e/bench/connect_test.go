//go:build bench && linux

package bench

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const (
	execStartup       metric = "exec of true"
	uploadLargeFile   metric = "cp of one large file to the container"
	downloadLargeFile metric = "cp of one large file from the container"
	uploadFileTree    metric = "cp of small files to the container"
	downloadFileTree  metric = "cp of small files from the container"

	execsPerRound = 20
)

// findDockerCLI returns the client that is installed with the engine, or else the one on PATH.
func findDockerCLI(t *testing.T) string {
	launcher, err := filepath.EvalSymlinks(env.RequireTool(t, "dockerd"))
	env.Must(t, err)
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(launcher), "usr", "bin", "docker")); err == nil {
		return path
	}
	return env.RequireTool(t, "docker")
}

func createCopySources(t *testing.T, largeBytes, fileCount int) (largeFile, fileTree string) {
	largeFile, fileTree = filepath.Join(t.TempDir(), "large"), t.TempDir()
	file, err := os.Create(largeFile)
	env.Must(t, err)
	_, err = io.CopyN(file, rand.Reader, int64(largeBytes))
	env.Must(t, errors.Join(err, file.Close()))
	for i := range fileCount {
		directory := filepath.Join(fileTree, fmt.Sprint(i%100))
		env.Must(t, os.MkdirAll(directory, 0o750))
		env.Must(t, os.WriteFile(filepath.Join(directory, fmt.Sprint(i)), make([]byte, 1000), 0o600))
	}
	return largeFile, fileTree
}

func TestConnect_ExecAndCopyTime(t *testing.T) {
	megabytes, fileCount := getSize(t, "BENCH_COPY_MB", 200), getSize(t, "BENCH_COPY_FILES", 10_000)
	setUpTofu(t)
	e := newDockerEngine(t)
	stack, ids := newLeases(t, e.env, 1, "docker = {\n"+containerSettings+"\n}")
	stack.Apply().AssertOK()
	largeFile, fileTree := createCopySources(t, megabytes*1_000_000, fileCount)
	environment := env.Environ(t.TempDir(), "DOCKER_HOST="+e.env["DOCKER_HOST"], "CRABBOX_LEDGER="+stack.Env["CRABBOX_LEDGER"])

	// Both programs accept the same arguments.
	newVariant := func(name, program, reference string) *variant {
		return &variant{name: name, run: func(t *testing.T) sample {
			runProgram := func(args ...string) string {
				cmd := exec.CommandContext(t.Context(), program, args...)
				cmd.Env = environment
				output, err := cmd.CombinedOutput()
				if err != nil {
					t.Fatalf("%s %q: %v: %s", name, args, err, output)
				}
				return strings.TrimSpace(string(output))
			}
			measureCopy := func(source, destination string) float64 {
				return measureMilliseconds(func() { runProgram("cp", source, destination) })
			}
			downloads := t.TempDir()
			actual := sample{
				execStartup: measureMilliseconds(func() {
					for range execsPerRound {
						runProgram("exec", reference, "true")
					}
				}) / execsPerRound,
				uploadLargeFile:   measureCopy(largeFile, reference+":/tmp/large"),
				downloadLargeFile: measureCopy(reference+":/tmp/large", downloads),
				uploadFileTree:    measureCopy(fileTree, reference+":/tmp/tree"),
				downloadFileTree:  measureCopy(reference+":/tmp/tree", downloads),
			}
			runProgram("exec", reference, "rm", "-r", "/tmp/large", "/tmp/tree")
			files, _ := filepath.Glob(filepath.Join(downloads, "tree", "*", "*"))
			if info, err := os.Stat(filepath.Join(downloads, "large")); err != nil || info.Size() != int64(megabytes)*1_000_000 || len(files) != fileCount {
				t.Fatalf("%s copied %d small files, and the large one as %v: %v", name, len(files), info, err)
			}
			return actual
		}}
	}
	crabbox := newVariant("crabbox", e2e.Provider.Get(t).Binary(), string(ids[0]))
	docker := newVariant("the docker CLI", findDockerCLI(t), ids[0].MachineName())
	measureVariants(t, defaultRounds, crabbox, docker)

	for _, m := range []metric{execStartup, uploadLargeFile, downloadLargeFile, uploadFileTree, downloadFileTree} {
		workload := strings.NewReplacer("large file", fmt.Sprint(megabytes, " MB file"), "small files", fmt.Sprint(fileCount, " files of 1 kB")).Replace(string(m))
		results.addComparison(workload, m, inMilliseconds, crabbox, docker, newRatioTarget(1.1))
	}
}
