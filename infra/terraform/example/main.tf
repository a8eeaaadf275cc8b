# The control plane, and the two ways to enrol a scale set that Terraform manages.
terraform {
  required_providers {
    azurerm = { source = "hashicorp/azurerm" }
  }
}

provider "azurerm" {
  features {}
}

variable "client_id" { type = string }
variable "image_id" { type = string }
variable "subnet_id" { type = string }
variable "ssh_public_key" { type = string }

# As printed by `forewarn enroll TARGET --publish-only`.
variable "version_id" { type = string }
variable "identity_id" { type = string }
variable "web_identity_id" { type = string }

data "azurerm_client_config" "current" {}

module "forewarn" {
  source    = "./.."
  location  = "westeurope"
  client_id = var.client_id

  parameters = {
    alertEmails = ["ops@example.com"]
    enrollerIds = [data.azurerm_client_config.current.object_id]
  }
}

output "control_url" {
  value = module.forewarn.control_url
}

# A scale set that is already running. Add the `lifecycle` block before you run `forewarn enroll`.
# Add the `identity` and `termination_notification` blocks afterwards.
resource "azurerm_linux_virtual_machine_scale_set" "running" {
  lifecycle {
    ignore_changes = [gallery_application, tags["forewarn-enrolled"], tags["forewarn-group"]]
  }

  identity {
    type         = "UserAssigned"
    identity_ids = [var.web_identity_id]
  }

  termination_notification {
    enabled = true
    timeout = "PT5M"
  }

  name                = "web"
  resource_group_name = "prod"
  location            = "westeurope"
  sku                 = "Standard_D2s_v5"
  instances           = 3
  admin_username      = "azureuser"
  source_image_id     = var.image_id

  admin_ssh_key {
    username   = "azureuser"
    public_key = var.ssh_public_key
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "StandardSSD_LRS"
  }

  network_interface {
    name    = "primary"
    primary = true

    ip_configuration {
      name      = "primary"
      primary   = true
      subnet_id = var.subnet_id
    }
  }
}

# A new set can be enrolled from its first boot.
resource "azurerm_linux_virtual_machine_scale_set" "new" {
  gallery_application {
    version_id = var.version_id
  }

  identity {
    type         = "UserAssigned"
    identity_ids = [var.identity_id]
  }

  termination_notification {
    enabled = true
    timeout = "PT5M"
  }

  # The provider would replace the whole set for a new version. Upgrade with `forewarn enroll`.
  lifecycle {
    ignore_changes = [gallery_application, tags["forewarn-enrolled"], tags["forewarn-group"]]
  }

  name                = "api"
  resource_group_name = "prod"
  location            = "westeurope"
  sku                 = "Standard_D2s_v5"
  instances           = 3
  admin_username      = "azureuser"
  source_image_id     = var.image_id

  admin_ssh_key {
    username   = "azureuser"
    public_key = var.ssh_public_key
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "StandardSSD_LRS"
  }

  network_interface {
    name    = "primary"
    primary = true

    ip_configuration {
      name      = "primary"
      primary   = true
      subnet_id = var.subnet_id
    }
  }
}
