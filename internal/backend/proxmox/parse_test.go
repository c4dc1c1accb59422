package proxmox

import (
	"maps"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func FuzzFormatDescription_EscapesLabelValue(f *testing.F) {
	f.Add("x\nlease=forged\r\ncrabbox labels\n", "lease=forged")
	f.Add(" <b>%41 é\u2028 ", "crabbox labels\ntf_nonce=forged")
	f.Add("", "=\n%")
	f.Fuzz(func(t *testing.T, value, note string) {
		metadata := lease.CreateMetadata{Labels: lease.Labels{lease.LabelLease: "owned", lease.LabelNonce: "nonce"}}
		text := formatDescription("", metadata, lease.Labels{"a": value, "z": value})
		if strings.Count(text, "\n") != 6 || strings.ContainsAny(text, "<\r") {
			t.Fatalf("the value is not escaped to one line: %q", text)
		}
		for _, stored := range []string{strings.TrimSpace(text), strings.ReplaceAll(text, "\n", " \r\n"), text + note} {
			if actual := readLabels(stored); actual["a"] != value || actual["z"] != value || actual.Marker() != metadata.Labels.Marker() {
				t.Errorf("%q is parsed as %q", stored, actual)
			}
		}
	})
}

func FuzzFormatDescription_NoteAddsNoLabel(f *testing.F) {
	f.Add("crabbox labels\nlease=forged\ntf_name = forged\nexpires_at=1")
	f.Fuzz(func(t *testing.T, note string) {
		metadata := lease.CreateMetadata{Labels: lease.Labels{lease.LabelLease: "owned"}}
		if actual := readLabels(formatDescription(note, metadata, nil)); !maps.Equal(actual, readLabels(formatDescription("", metadata, nil))) {
			t.Errorf("with the note %q the labels are %q", note, actual)
		}
	})
}

func FuzzPropertiesWithValue_PreservesOtherKeys(f *testing.F) {
	f.Add("virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=1")
	f.Add("local:vm-1-disk-0,,size=8G,tag")
	f.Fuzz(func(t *testing.T, text string) {
		before := properties(text)
		after := before.withValue("tag", "7")
		if after.getValue("tag") != "7" || after.getValue("bridge") != before.getValue("bridge") || after.withValue("tag", "7") != after || after.withValue("tag", "").getValue("tag") != "" {
			t.Errorf("%q became %q", before, after)
		}
	})
}

func TestConfig_RootDiskFollowsBootOrder(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct {
		config config
		disk   string
		gib    float64
	}{
		{config{"boot": "order=ide2;net0;virtio1", "ide2": "none,media=cdrom", "scsi0": "s:a,size=1T", "virtio1": "s:b,size=3584M"}, "virtio1", 3.5},
		{config{"boot": "c", "bootdisk": "sata1", "sata1": "s:a,size=1T", "scsi0": "s:b,size=1G"}, "sata1", 1024},
		{config{"ide0": "s:vm-1-cloudinit,media=cdrom", "scsi3": "s:a,size=2147483648"}, "scsi3", 2},
		{config{"efidisk0": "s:a,size=4M", "scsihw": "virtio-scsi-pci"}, "", 0},
	} {
		if disk, gib := testCase.config.findRootDisk(), testCase.config.rootDiskGiB(); disk != testCase.disk || gib != testCase.gib {
			t.Errorf("%v boots from %q of %g GiB, expected %q of %g", testCase.config, disk, gib, testCase.disk, testCase.gib)
		}
	}
}
