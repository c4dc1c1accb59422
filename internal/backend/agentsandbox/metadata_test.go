package agentsandbox

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func FuzzReadLabels_InvertsWriteLabels(f *testing.F) {
	f.Add("team", "build")
	f.Add("Not/a/key", "")
	f.Add("note", "x\n\",\"tf_nonce\":\"forged")
	f.Fuzz(func(t *testing.T, key, value string) {
		userLabels := lease.Labels{key: strings.ToValidUTF8(value, "")}
		if userLabels.Validate() != nil {
			return
		}
		expected := lease.Lease{
			ID:          "cbx_0123456789ab",
			Attempt:     lease.Attempt{Nonce: "nonce", Address: "name"},
			NameBinding: lease.NameBinding{Name: "acme/web"},
		}.CreateMetadata("").Labels
		meta := writeLabels(expected, userLabels)
		if problems := metavalidation.ValidateLabels(meta.Labels, nil); len(problems) > 0 {
			t.Errorf("Kubernetes would refuse the labels: %v", problems)
		}
		expected[lease.LabelProvider] = providerName
		maps.Copy(expected, userLabels)
		if diff := cmp.Diff(expected, readLabels(meta)); diff != "" {
			t.Errorf("labels (-written +read):\n%s", diff)
		}
	})
}

func TestReadLabels_ReadsMarkerOnlyFromItsKeys(t *testing.T) {
	t.Parallel()
	labels := readLabels(metav1.ObjectMeta{
		Labels: map[string]string{"lease": "x", "tf_nonce": "x", "crabbox.dev/tf-nonce": "x"},
		Annotations: map[string]string{
			"crabbox.dev/tf-name": "x",
			"crabbox.dev/lease":   "x", "crabbox.dev/tf_nonce": "x", "tf-nonce": "x", overflowAnnotation: `{"lease":"x","tf_nonce":"x"}`,
		},
	})
	if len(labels) > 0 {
		t.Errorf("read %v", labels)
	}
}
