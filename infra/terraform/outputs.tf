output "control_url" {
  value = local.outputs.controlUrl.value
}

output "audience" {
  value = local.outputs.audience.value
}

output "resource_group_name" {
  value = local.outputs.resourceGroupName.value
}

output "app_name" {
  value = local.outputs.appName.value
}

output "app_id" {
  value = local.outputs.appId.value
}

output "action_group_id" {
  value = local.outputs.actionGroupId.value
}
