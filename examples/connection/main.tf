variable "key_file" {
  description = "A private key with no passphrase, beside its .pub file."
  type        = string
}

resource "crabbox_lease" "dev" {
  name = "dev-box"

  proxmox_vm = {
    node            = "pve1"
    template_id     = 9000
    user            = "crabbox"
    ssh_public_keys = [file("${var.key_file}.pub")]
  }
}

# A resource of its own, so that a failed script does not taint the lease and replace the VM.
resource "terraform_data" "setup" {
  triggers_replace = crabbox_lease.dev.lease_id

  connection {
    host        = crabbox_lease.dev.ip_address
    user        = crabbox_lease.dev.ssh_user
    private_key = file(var.key_file)
  }

  provisioner "remote-exec" {
    # Exit code 2 is success with warnings, such as for the deprecated "user" key that Proxmox writes.
    inline = ["cloud-init status --wait || [ $? -eq 2 ]"]
  }
}
