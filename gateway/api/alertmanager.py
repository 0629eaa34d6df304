"""POST /hooks/alertmanager."""

from fastapi import APIRouter

router = APIRouter(prefix="/hooks", tags=["hooks"])
