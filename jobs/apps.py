from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django.db.models.signals import pre_save

        from jobs.models.first_grant import restrict_queue

        pre_save.connect(restrict_queue, self.get_model("Grant"))
